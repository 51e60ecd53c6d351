// Writes to a paged cache of any format, and gathers from one.
#pragma once

#include "kernels/stages/caches.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Cache, int kParts, Span kSpan>
MORTAR_FN void run(Team auto& team, auto precision,
                   const CacheWritePlan<Cache, kParts, kSpan>& plan) {
  team.for_each_token(SlotsAlone{plan.slots}, [&](auto& token) {
    token.for_each_tile([&](Tile auto& tile) {
      copy_to(tile, plan.caches[tile.part], plan.in[tile.part], precision);
    });
  });
}

template <class Cache, class Output>
MORTAR_FN void run(Team auto& team, auto precision, const GatherPlanFrom<Cache, Output>& plan) {
  team.for_each_token(plan.table, [&](auto& token) {
    token.for_each_tile(
        [&](Tile auto& tile) { gather_from(tile, plan.cache, precision.type, plan.out); });
  });
}

}  // namespace mortar::MORTAR_BACKEND
