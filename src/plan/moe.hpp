// The plans of the operators for experts, and of top-k.
#pragma once

#include <cstdint>

#include "mortar/moe.hpp"
#include "plan/codes.hpp"
#include "plan/lookup.hpp"
#include "plan/plan.hpp"

namespace mortar {

struct RoutePlan : SplitRowPlan {
  Rows logits;
  Scoring scoring = Scoring::softmax;
  bool renormalize = false;
  Rows bias;
  int32_t groups = 1;
  int32_t top_groups = 1;
  float scale = 1;
  Rows expert_scales;
  IndexLists given;
  int32_t top_k = 0;
  Rows weights;
  Rows ids;

  /// An array of the team's, with room for a vector that overhangs it.
  MORTAR_SHARED static int padded(int count) { return (count + 63) / 64 * 64; }
};

/// The grid has one row, and one team sorts everything.
struct SortPlan : SplitRowPlan {
  int64_t tokens = 0;
  IndexLists ids;
  IndexLists expert_map;
  int32_t experts = 0;
  int32_t block = 1;
  int32_t length = 0;
  Rows routes;
  Rows places;
  Rows offsets;
  Rows block_experts;
};

/// Finds the token of each route, as the block of a slot. A filler has none.
struct TokensOfRoutes {
  Indices routes;
  int64_t filler = 0;
  Divisor top_k;
  const int32_t* order = nullptr;  ///< The places that the CPU visits, if not all in turn.

  [[nodiscard]] MORTAR_SHARED int64_t tokens() const { return top_k.divide(filler).quotient; }

  template <class Report>
  MORTAR_SHARED TokenIndices operator()(int64_t /*batch*/, int64_t place,
                                        const Report& report) const {
    const int64_t route = routes(place);
    if (is_below(route, filler)) return {.slot = {top_k.divide(route).quotient}};
    if (route == filler) return {};
    report(IndexArgument::routes, route, filler + 1);
    return {Outcome::skip};
  }
};

template <class Output>
struct PermutePlanTo : Plan {
  Rows x;  ///< A batch is a token.
  TokensOfRoutes routes;
  Output out;
};

using PermutePlan = PermutePlanTo<Rows>;
using PermuteQuantizePlan = PermutePlanTo<QuantizedRows>;

/// Skips a token that has a place out of range.
struct PlacesOfTokens {
  IndexLists places;

  template <class Report>
  MORTAR_SHARED TokenIndices operator()(int64_t /*batch*/, int64_t token,
                                        const Report& report) const {
    for (int64_t j = 0; j < places.length; ++j) {
      if (places(token, j, report) == IndexLists::kFaulty) return {Outcome::skip};
    }
    return {};
  }
};

struct CombinePlan : Plan {
  static constexpr bool kElementwise = true;

  Rows y;  ///< A row is a place, or without places a token's choice.
  Rows weights;
  int32_t top_k = 0;
  PlacesOfTokens tokens;
  float scale = 1;
  Rows shared;
  Rows shared_gate;
  Rows out;
};

struct Window {
  int64_t start = 0;
  int64_t width = 0;
};

/// Each row's candidates; none after a fault.
struct Windows {
  Indices starts;
  Indices ends;
  int64_t columns = 0;
  int64_t longest = 0;  ///< What a row of the block table can hold.

  template <class Report>
  MORTAR_SHARED Window operator()(int64_t row, const Report& report) const {
    const int64_t start = starts ? starts(row) : 0;
    const int64_t end = ends ? ends(row) : columns;
    if (!is_below(start, columns + 1)) {
      report(IndexArgument::starts, start, columns + 1);
      return {};
    }
    const int64_t last = smaller(columns, start + longest);
    if (end >= start && end <= last) return {start, end - start};
    report(IndexArgument::ends, end, last + 1);
    return {};
  }
};

struct SlotsOfIndices {
  Indices block_table;  ///< If absent, indices stay as they are.
  Divisor block_size;
  int64_t most_blocks = 0;

  template <class Report>
  MORTAR_SHARED int64_t operator()(int64_t row, int64_t index, const Report& report) const {
    if (!block_table) return index;
    const auto [entry, in_block] = block_size.divide(index);
    const int64_t block = block_table(entry, row);
    if (block >= most_blocks) report(IndexArgument::block_table, block, most_blocks);
    return is_below(block, most_blocks) ? block * block_size.value() + in_block : -1;
  }
};

struct TopKPlan : SplitRowPlan {
  Rows scores;
  Windows windows;
  SlotsOfIndices slots;
  int32_t k = 0;
  Rows out;
};

}  // namespace mortar
