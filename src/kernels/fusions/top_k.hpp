// The indices of the best k of a row, ascending.
#pragma once

#include <cstdint>

#include "kernels/stages/candidates.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const TopKPlan& plan) {
  const Window window = plan.windows(row.index, row.reporter());
  auto scores = row_of(plan.scores, row.index);
  scores.start.first += window.start * size_of(plan.scores.dtype);
  row.width = window.width;
  auto put = [&](int place, int index) {
    put_number<int32_t>(plan.out, row.index,
                        index < 0 ? -1 : plan.slots(row.index, index, row.reporter()), place);
  };
  if (row.width <= plan.k)
    return row.for_each_index(plan.k, [&](int i) { put(i, i < row.width ? i : -1); });

  const Candidates<Threads> candidates(row, scores);
  const Key cut = candidates.kth_best(plan.k);
  row.in_order([&](Chunk chunk, const auto& next_place) {
    candidates.for_each_from(
        cut, chunk, [&](Key key) { next_place([&](int place) { put(place, column_of(key)); }); });
  });
}

}  // namespace mortar::MORTAR_BACKEND
