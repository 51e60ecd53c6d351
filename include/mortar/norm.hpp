#pragma once

#include <cstdint>
#include <limits>

#include "mortar/activation.hpp"
#include "mortar/export.hpp"
#include "mortar/quantize.hpp"
#include "mortar/rounding.hpp"
#include "mortar/runtime.hpp"
#include "mortar/view.hpp"

namespace mortar {

/// The initial value of an option that has no safe default. A call that leaves it is refused.
inline constexpr float kRequired = std::numeric_limits<float>::quiet_NaN();

/// The residual stream, of x's shape and type. The norm reads h = x + in, and R(h) goes to `out`.
struct Residual {
  View in;
  MutableView out;

  Residual() = default;
  Residual(const MutableView& in_place) : in(in_place), out(in_place) {}
  Residual(const View& from, const MutableView& to) : in(from), out(to) {}
};

struct RmsNormOptions {
  float eps = kRequired;
  float weight_offset = 0;  ///< Added to each weight; 1 for Gemma.
  Residual residual;
  Rounding rounding = Rounding::staged;
};

struct LayerNormOptions {
  float eps = kRequired;
  Residual residual;
  Rounding rounding = Rounding::staged;
};

/// out = R(h · r · (weight + weight_offset)), with r = 1 / sqrt(mean(h²) + eps) over the last axis.
///
/// x has rank 1 to 4, and `out`, which may be x itself, has its shape and type. `weight` is [width]
/// in f32, f16 or bf16 and is never narrowed; absent, it is all ones. A row whose sum of squares
/// overflows f32 comes out as NaN.
///
///     rms_norm(x, weight, out, {.eps = 1e-6F, .residual = stream});
MORTAR_EXPORT void rms_norm(const View& x, const View& weight, const MutableView& out,
                            const RmsNormOptions& options, const Context& context = {});

/// out = R((h - mean) · r · weight + bias), with r = 1 / sqrt(mean((h - mean)²) + eps).
/// Arguments are as for rms_norm; `bias` is like `weight`, and may be absent too.
MORTAR_EXPORT void layer_norm(const View& x, const View& weight, const View& bias,
                              const MutableView& out, const LayerNormOptions& options,
                              const Context& context = {});

/// rms_norm, then quantize, in one pass.
MORTAR_EXPORT void rms_norm_quantize(const View& x, const View& weight, const MutableQuantized& out,
                                     const RmsNormOptions& options, const Context& context = {});

/// layer_norm, then quantize, in one pass.
MORTAR_EXPORT void layer_norm_quantize(const View& x, const View& weight, const View& bias,
                                       const MutableQuantized& out, const LayerNormOptions& options,
                                       const Context& context = {});

/// There is no default, because the wrong one fails silently.
enum class GateOrder : int32_t {
  norm_first = 1,  ///< rms_norm(x) · act(gate), as Qwen3.5 and Kimi.
  gate_first,      ///< rms_norm(x · act(gate)), as Mamba2.
};

struct GatedNormOptions {
  float eps = kRequired;
  Activation activation = Activation::silu;
  float weight_offset = 0;
  Rounding rounding = Rounding::staged;
};

/// rms_norm and a gate, which has x's shape and type, in one pass. `out` may be either input.
///
/// `weight` is [width], or [H, width] for an x of [..., H, width]. Only the result is rounded,
/// unless Rounding::norm is set: then the norm is R(R(h · r) · weight), as in Transformers.
MORTAR_EXPORT void rms_norm_gated(const View& x, const View& gate, const View& weight,
                                  GateOrder order, const MutableView& out,
                                  const GatedNormOptions& options, const Context& context = {});

/// rms_norm_gated, then quantize, in one pass.
MORTAR_EXPORT void rms_norm_gated_quantize(const View& x, const View& gate, const View& weight,
                                           GateOrder order, const MutableQuantized& out,
                                           const GatedNormOptions& options,
                                           const Context& context = {});

}  // namespace mortar
