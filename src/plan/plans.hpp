// One plain struct a kernel: what validation hands to a back end.
#pragma once

#include <cstdint>

#include "mortar/activation.hpp"
#include "mortar/rope.hpp"
#include "mortar/rounding.hpp"
#include "plan/codes.hpp"
#include "plan/lookup.hpp"
#include "plan/operands.hpp"

namespace mortar {

struct Plan {
  /// Whether Grid::uniform can be false.
  static constexpr bool kMayMixTypes = false;
  /// Whether the kernel neither sums a row nor looks for a group's largest element.
  static constexpr bool kElementwise = false;
  /// Whether the kernel calls Tile::scratch().
  static constexpr bool kUsesScratch = false;

  Grid grid;
  Rounding rounding = Rounding::staged;
};

struct Norm {
  Rows weight;
  Rows bias;
  float eps = 0;
  float weight_offset = 0;
};

enum class NormKind { rms, layer };

/// `Output` is Rows or QuantisedRows.
template <NormKind kKind, class Output>
struct NormPlan : Plan {
  Rows x;
  Rows residual;
  Rows residual_out;
  Norm norm;
  Output out;
};

using RmsNormPlan = NormPlan<NormKind::rms, Rows>;
using LayerNormPlan = NormPlan<NormKind::layer, Rows>;
using RmsNormQuantizePlan = NormPlan<NormKind::rms, QuantisedRows>;
using LayerNormQuantizePlan = NormPlan<NormKind::layer, QuantisedRows>;

struct Gate {
  Activation activation = Activation::silu;
  bool adjusted = false;  ///< `limit` or `up_bias` is in use.
  float limit = 0;
  float alpha = 1;
  float up_bias = 0;
};

template <class Output>
struct GatePlanTo : Plan {
  static constexpr bool kMayMixTypes = true;
  static constexpr bool kElementwise = sizeof(Output) == sizeof(Rows);

  Rows gate;
  Rows up;
  bool gate_alternates = false;  ///< Its last stride is 2.
  bool up_alternates = false;
  Gate formula;
  Indices counts;  ///< With counts, an expert is a token.
  Output out;
};

using GatePlan = GatePlanTo<Rows>;
using GateQuantizePlan = GatePlanTo<QuantisedRows>;

struct QuantizePlan : Plan {
  Rows x;
  QuantisedRows out;
};

struct DequantizePlan : Plan {
  static constexpr bool kElementwise = true;

  QuantisedRows x;
  Rows out;
};

struct Rotation {
  Rows cos;  ///< Indexed by position as `row`, or else by batch and token.
  Rows sin;
  Positions positions;
  int32_t offset = 0;
  int32_t dim = 0;  ///< 0 for none.
  Pairing pairing = Pairing::neox;
  bool per_element = false;  ///< The tables are `dim` wide, not half of it.
  bool inverse = false;
  SectionLayout section_layout = SectionLayout::chunked;
  int32_t sections[3] = {};
};

/// Part of a paged cache. In `rows` a batch is a block, a token a row of it, and a row a head.
struct CacheRows {
  Rows rows;
  bool quantised = false;
  CodeFormat format;
  GivenScale scale;
};

/// The query, key or value heads of every token.
struct Heads {
  Rows in;
  Norm norm;
  Rows out;
  CacheRows cache;
};

/// Parts: q, k, v.
struct QkPlan : Plan {
  Heads parts[kMaxParts];
  Rotation rotation;
  Slots slots;
};

/// Parts: k, v.
struct KvWritePlan : Plan {
  Heads parts[2];
  Slots slots;
};

/// Parts: the latent, the rotated key.
struct MlaPlan : Plan {
  Heads parts[2];
  Rotation rotation;
  Slots slots;
  bool flash = false;
  bool pow2 = true;
};

// FlashMLA's slot: e4m3 codes, an f32 scale for each group of them, then the rotated key in bf16.
inline constexpr int kFlashLatent = 512;
inline constexpr int kFlashGroup = 128;
inline constexpr int kFlashKey = 64;
inline constexpr int kFlashKeyOffset = kFlashLatent + 4 * (kFlashLatent / kFlashGroup);
inline constexpr int kFlashSlotBytes = kFlashKeyOffset + 2 * kFlashKey;

/// Parts: as MlaPlan's for FlashMLA's format; otherwise the heads.
struct GatherPlan : Plan {
  Heads parts[2];
  SequenceTable table;
  bool flash = false;
};

/// Preshuffled codes lie in square tiles of this side.
inline constexpr int kShuffleTile = 16;

struct IndexerCache {
  Byte* data = nullptr;
  int64_t block_stride = 0;
  int64_t block_size = 0;
  int32_t width = 0;
  bool preshuffle = false;

  /// The row's first code. Each later run of kShuffleTile codes is run_stride() further.
  [[nodiscard]] MORTAR_SHARED Byte* codes(CacheRow at) const {
    const int64_t in_tile = preshuffle ? at.row % kShuffleTile : 0;
    return data + at.block * block_stride + (at.row - in_tile) * width + in_tile * kShuffleTile;
  }
  [[nodiscard]] MORTAR_SHARED int32_t run_stride() const {
    return preshuffle ? kShuffleTile * kShuffleTile : kShuffleTile;
  }
  [[nodiscard]] MORTAR_SHARED Byte* scale(CacheRow at) const {
    return data + at.block * block_stride + block_size * width + 4 * at.row;
  }
};

struct IndexerWritePlan : Plan {
  Rows k;
  IndexerCache cache;
  Quantiser quantiser;
  Slots slots;
};

/// Parts: q, k.
struct IndexerPlan : Plan {
  static constexpr bool kUsesScratch = true;

  Rows in[2];
  Quantiser quantisers[2];
  Norm k_norm;
  Rotation rotation;
  bool hadamard = false;
  Rows q_codes;
  Rows head_weights;
  Rows weights;
  float weights_scale = 1;
  IndexerCache cache;
  Slots slots;
};

struct IndexerGatherPlan : Plan {
  IndexerCache cache;
  SequenceTable table;
  Rows codes;
  Rows scales;
};

}  // namespace mortar
