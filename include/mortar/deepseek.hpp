#pragma once

#include "mortar/export.hpp"
#include "mortar/kv_cache.hpp"
#include "mortar/norm.hpp"
#include "mortar/quantize.hpp"
#include "mortar/rope.hpp"
#include "mortar/rounding.hpp"
#include "mortar/runtime.hpp"
#include "mortar/view.hpp"

namespace mortar {

/// The widest indexer head.
inline constexpr int64_t kMaxIndexerWidth = 1024;

struct MlaOptions {
  float eps = kRequired;
  Scale scale;  ///< One value; for an FP8 cache only.
  Rounding rounding = Rounding::staged;
  /// FlashMLA's scales are max(amax / 448, 1e-4), raised to a power of two, since its Blackwell
  /// kernels read only their exponents. Without this they are amax / 448, as SGLang writes them.
  bool pow2 = true;
  bool padded = false;  ///< As KvCache's.
};

/// Writes rms_norm(latent), then the rotated k_rope, to each token's slot of an MLA cache.
///
/// `latent` is [N, L] or [N, 1, L], `k_rope` [N, P] or [N, 1, P], and `cache` [blocks, B, L + P] or
/// [blocks, B, 1, L + P]. An absent weight skips the norm, and a rope of `{}` the rotation. The
/// cache has the activations' type, or is FP8 with a scale, or is u8 with 656 bytes a slot:
/// FlashMLA's format for L = 512 and P = 64. Slots are as for write_kv_cache.
MORTAR_EXPORT void mla_norm_rope_cache(const View& latent, const View& k_rope, const View& weight,
                                       const Rope& rope, const View& positions,
                                       const MutableView& cache, const View& slots,
                                       const MlaOptions& options, const Context& context = {});

/// The format of a DeepSeek V3.2 indexer cache: u8 [blocks, B, D + 4], each block contiguous. A
/// block holds all its codes, then all its f32 scales.
struct IndexerFormat {
  Format format = Format::e4m3;  ///< Or e4m3fnuz.
  bool pow2 = true;              ///< Scales are powers of two.
  bool preshuffle = false;       ///< Codes lie in 16 x 16 tiles; B and D are multiples of 16.
  bool padded = false;           ///< For writes; as KvCache's.
};

struct IndexerOptions {
  float eps = kRequired;
  float weights_scale = kRequired;  ///< (D·H)^-1/2 in the model.
  IndexerFormat cache_format;       ///< Its `format` and `pow2` hold for q too.
  bool hadamard = false;            ///< Follows the rotation; D is a power of two.
  Rounding rounding = Rounding::staged;
};

/// The V3.2 indexer's work on q [N, H, D] and k [N, D], in one pass.
///
/// Each head of q is rotated and quantised as one group into `q_codes` [N, H, D]. With its scale
/// sq, `weights` (f32 [N, H]) = head_weights · sq · weights_scale. k goes through layer_norm with
/// `k_weight` and `k_bias`, the rotation and write_indexer_cache. A padding token whose position is
/// outside the tables gets zero codes and weights.
MORTAR_EXPORT void indexer_rope_quantize_cache(
    const View& q, const View& k, const View& head_weights, const View& k_weight,
    const View& k_bias, const Rope& rope, const View& positions, const MutableView& cache,
    const View& slots, const MutableView& q_codes, const MutableView& weights,
    const IndexerOptions& options, const Context& context = {});

/// Quantises each row of k [N, D] as one group, with an amax_floor of 1e-4, into its slot.
MORTAR_EXPORT void write_indexer_cache(const View& k, const MutableView& cache, const View& slots,
                                       const IndexerFormat& format = {},
                                       const Context& context = {});

/// Copies whole sequences out of an indexer cache, unshuffled, into `codes` [tokens, D] of the
/// format's type and f32 `scales` [tokens]. Rows past the last sequence are left untouched.
MORTAR_EXPORT void gather_indexer_cache(const View& cache, const Sequences& sequences,
                                        const MutableView& codes, const MutableView& scales,
                                        const IndexerFormat& format = {},
                                        const Context& context = {});

}  // namespace mortar
