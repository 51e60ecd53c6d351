#pragma once

#include "mortar/export.hpp"
#include "mortar/quantize.hpp"
#include "mortar/rope.hpp"
#include "mortar/runtime.hpp"
#include "mortar/view.hpp"

namespace mortar {

/// A paged cache. Each half is logically [blocks, B, H, D] with its own strides, so HND is a
/// transposed view. Slot s is row s % B of block s / B.
///
/// A half of the activations' type gets a copy and takes no scale. An FP8 half gets x / scale,
/// rounded and saturated, and needs one scale or one for each head.
struct KvCache {
  MutableView k;
  MutableView v;
  Scale k_scale;
  Scale v_scale;
  bool padded = false;  ///< Allows fewer slots than tokens; the later tokens are padding.
};

/// Whole sequences in a paged cache, laid end to end by a gather.
struct Sequences {
  View block_table;         ///< i32 or i64 [sequences, blocks]: each sequence's blocks, in order.
  View cumulative_lengths;  ///< i32 or i64 [sequences + 1], rising from 0.
};

/// Writes k [N, H, D] and v [N, H, Dv] to their slots.
///
/// `slots` is i32 or i64, with N entries unless the cache is `padded`. A token with a negative
/// slot, or with none, is padding and writes nothing. If tokens share a slot, its content is
/// unspecified.
MORTAR_EXPORT void write_kv_cache(const View& k, const View& v, const KvCache& cache,
                                  const View& slots, const Context& context = {});

/// qk_norm_rope of [N, H, D] views, then write_kv_cache, in one pass. `k_out` may be absent.
///
/// A padding token's outputs are still computed; they are zeros if its position is outside the
/// tables.
MORTAR_EXPORT void qk_norm_rope_cache(const View& q, const View& k, const View& v,
                                      const View& q_weight, const View& k_weight, const Rope& rope,
                                      const View& positions, const KvCache& cache,
                                      const View& slots, const MutableView& q_out,
                                      const MutableView& k_out, const QkNormOptions& options,
                                      const Context& context = {});

/// Copies whole sequences out of one half of a KvCache, or out of an MLA cache, in out's type.
///
/// A cache [blocks, B, H, D] gives [tokens, H, D], and [blocks, B, D] gives [tokens, D]. An FP8
/// cache needs its `scale`; a u8 cache of 656 bytes a slot is FlashMLA's and gives D = 576; any
/// other has out's type. Rows of `out` past the last sequence are left untouched.
MORTAR_EXPORT void gather_kv_cache(const View& cache, const Sequences& sequences,
                                   const MutableView& out, const Scale& scale = {},
                                   const Context& context = {});

}  // namespace mortar
