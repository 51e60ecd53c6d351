// One plain struct a kernel: what validation hands to a back end.
#pragma once

#include <cstdint>

#include "mortar/activation.hpp"
#include "mortar/rope.hpp"
#include "plan/caches.hpp"
#include "plan/codes.hpp"
#include "plan/lookup.hpp"
#include "plan/moe.hpp"
#include "plan/plan.hpp"
#include "plan/sampling.hpp"

namespace mortar {

struct Norm {
  Rows weight;
  Rows bias;
  float eps = 0;
  float weight_offset = 0;
};

struct ResidualRows {
  Rows in;
  Rows out;
};

enum class NormKind { rms, layer };

/// `Output` is Rows or QuantizedRows.
template <NormKind kKind, class Output>
struct NormPlan : Plan {
  Rows x;
  ResidualRows residual;
  Norm norm;
  Output out;
};

using RmsNormPlan = NormPlan<NormKind::rms, Rows>;
using LayerNormPlan = NormPlan<NormKind::layer, Rows>;
using RmsNormQuantizePlan = NormPlan<NormKind::rms, QuantizedRows>;
using LayerNormQuantizePlan = NormPlan<NormKind::layer, QuantizedRows>;

struct Gate {
  Activation activation = Activation::silu;
  bool adjusted = false;  ///< `limit` or `up_bias` is in use.
  float limit = 0;
  float alpha = 1;
  float up_bias = 0;
};

struct GateInput : Rows {
  bool alternates = false;  ///< Its last stride is 2.
};

template <class Output>
struct GatePlanTo : Plan {
  static constexpr bool kMayMixTypes = true;
  static constexpr bool kElementwise = sizeof(Output) == sizeof(Rows);

  GateInput gate;
  GateInput up;
  Gate formula;
  RowCounts counts;
  Output out;
};

using GatePlan = GatePlanTo<Rows>;
using GateQuantizePlan = GatePlanTo<QuantizedRows>;

template <class Output>
struct GatedNormPlanTo : Plan {
  Rows x;
  Rows gate;
  Activation activation = Activation::silu;
  GateOrder order = GateOrder::norm_first;
  Norm norm;
  Rows head_weights;  ///< In place of the norm's.
  Output out;
};

using GatedNormPlan = GatedNormPlanTo<Rows>;
using GatedNormQuantizePlan = GatedNormPlanTo<QuantizedRows>;

struct QuantizePlan : Plan {
  Rows x;
  QuantizedRows out;
};

struct DequantizePlan : Plan {
  static constexpr bool kElementwise = true;

  QuantizedRows x;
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

/// The query, key or value heads of every token.
struct Heads {
  Rows in;
  Norm norm;
  Rows out;
  ElementCache cache;
};

/// Parts: q, k, v. There is no norm, and each head goes to one place, in its own type.
struct RopePlan : Plan {
  static constexpr bool kNeedsRegisters = true;

  Heads parts[kMaxParts];
  Rotation rotation;
  Slots slots;
};

/// The same, without those limits.
struct QkPlan : RopePlan {};

/// Parts: the latent, the rotated key.
template <class Cache>
struct MlaPlanTo : Plan {
  static constexpr bool kNeedsRegisters = true;
  static constexpr Span kSpan = Span::tokens;

  Rows latent;
  Rows key;
  Norm norm;
  Rotation rotation;
  Cache cache;
  Slots slots;
};

using MlaPlan = MlaPlanTo<MlaCache>;
using FlashMlaPlan = MlaPlanTo<FlashMlaCache>;

/// Parts: q, k.
struct IndexerPlan : Plan {
  static constexpr bool kCollects = true;
  static constexpr bool kNeedsRegisters = true;

  Rows in[2];
  Norm k_norm;
  Rotation rotation;
  bool hadamard = false;
  Quantizer q_quantizer;
  Rows q_codes;
  Rows head_weights;
  Rows weights;
  float weights_scale = 1;
  GroupCache cache;
  Slots slots;
};

template <class Cache, int kParts, Span kRows>
struct CacheWritePlan : Plan {
  static constexpr Span kSpan = kRows;

  Rows in[kParts];
  Cache caches[kParts];
  Slots slots;
};

using KvWritePlan = CacheWritePlan<ElementCache, 2, Span::heads>;
using IndexerWritePlan = CacheWritePlan<GroupCache, 1, Span::tokens>;

/// Codes and scales, as they are stored.
struct StoredGroups {
  Rows codes;
  Rows scales;
};

template <class Cache, class Output>
struct GatherPlanFrom : Plan {
  static constexpr Span kSpan = Span::block;

  Cache cache;
  SequenceTable table;
  Output out;
};

using GatherPlan = GatherPlanFrom<ElementCache, Rows>;
using FlashMlaGatherPlan = GatherPlanFrom<FlashMlaCache, Rows>;
using IndexerGatherPlan = GatherPlanFrom<GroupCache, StoredGroups>;

}  // namespace mortar
