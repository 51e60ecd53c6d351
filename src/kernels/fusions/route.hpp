// A token's experts and their weights.
#pragma once

#include <cstdint>

#include "kernels/stages/router.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const RoutePlan& plan) {
  Router<Threads> router(row, plan);
  router.normalize();
  const bool valid = router.rank_experts();
  if (valid && !plan.given) {
    router.choose([&](int j, int expert) { router.take(j, expert); });
  } else {
    row.for_each_index(plan.top_k, [&](int j) {
      router.take(j,
                  plan.given ? larger<int64_t>(plan.given(row.index, j, row.reporter()), -1) : j);
    });
  }
  router.write_weights(valid);
}

}  // namespace mortar::MORTAR_BACKEND
