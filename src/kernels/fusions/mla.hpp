// RMSNorm of the latent, RoPE of the key, and both into one slot of an MLA cache.
#pragma once

#include "kernels/stages/caches.hpp"
#include "kernels/stages/norm.hpp"
#include "kernels/stages/rotate.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Cache>
MORTAR_FN void run(Team auto& team, auto precision, const MlaPlanTo<Cache>& plan) {
  auto weight = hold_weight_if_any(team, plan.grid.parts[0].width, plan.norm);
  team.for_each_token(SlotsAndPositions{plan.slots, plan.rotation.positions}, [&](auto& token) {
    auto angles = hold_angles(token, plan.rotation);
    token.for_each_tile([&](Tile auto& tile) {
      if (tile.part == 0) {
        auto x = input(tile, precision.type, plan.latent);
        // The hand-off is the cache's, since only some formats need one.
        auto y = rms_normalized_if_weighted(tile, x, weight, plan.norm,
                                            precision.without(Rounding::handoff));
        write_to(tile, plan.cache.latent, y, precision);
      } else {
        auto key = input_anywhere(tile, precision.type, plan.key);
        rotate(tile, key, angles, plan.rotation, precision,
               sink_of(tile, plan.cache.key, precision));
      }
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND
