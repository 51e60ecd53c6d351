/// mortar's C++ interface. These rules hold for every operator:
///
/// - A token's output bits depend on its own inputs alone: not on the instruction set, the device,
///   the threads, the batch, strides, alignment or the caller's floating-point mode.
/// - Views are used where they lie. Outer strides are free; the last is 1 unless stated. Bytes
///   between rows are never written.
/// - An output may be its input itself. Any other overlap with a written view is refused.
/// - Bad input throws Error before anything is written. On a GPU, an index out of range skips its
///   token and is reported later: see synchronize().
/// - All views of a call are on one device. A GPU call only launches kernels, on Context::stream.
#pragma once

#include "mortar/activation.hpp"
#include "mortar/deepseek.hpp"
#include "mortar/dtype.hpp"
#include "mortar/error.hpp"
#include "mortar/kv_cache.hpp"
#include "mortar/moe.hpp"
#include "mortar/norm.hpp"
#include "mortar/quantize.hpp"
#include "mortar/rope.hpp"
#include "mortar/rounding.hpp"
#include "mortar/runtime.hpp"
#include "mortar/sampling.hpp"
#include "mortar/view.hpp"
