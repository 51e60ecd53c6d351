// Routes, sorted by expert.
#pragma once

#include "kernels/stages/counting_sort.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const SortPlan& plan) {
  const CountingSort<Threads> sort(row, plan);
  sort.count();
  sort.find_starts();
  sort.lay_out_blocks();
  sort.place_routes();
}

}  // namespace mortar::MORTAR_BACKEND
