// RMSNorm of each head, RoPE and the cache write; the first and the last are optional.
#pragma once

#include "kernels/stages/caches.hpp"
#include "kernels/stages/norm.hpp"
#include "kernels/stages/rotate.hpp"

namespace mortar::MORTAR_BACKEND {

/// Two sinks, of which either may be absent.
template <class First, class Second>
struct BothSinks {
  First first;
  Second second;

  MORTAR_FN void put(auto at, auto values) const {
    if (first) first.put(at, values);
    if (second) second.put(at, values);
  }
};

template <std::derived_from<RopePlan> AnyPlan>
MORTAR_FN void run(Team auto& team, auto precision, const AnyPlan& plan) {
  enum { kQuery, kKey, kValue };
  auto q_weight = hold_weight_if_any(team, plan.grid.parts[kQuery].width, plan.parts[kQuery].norm);
  auto k_weight = hold_weight_if_any(team, plan.grid.parts[kKey].width, plan.parts[kKey].norm);

  team.for_each_token(SlotsAndPositions{plan.slots, plan.rotation.positions}, [&](auto& token) {
    if (token.indices().outcome == Outcome::zeros) {
      return token.for_each_tile([&](Tile auto& tile) {
        const Rows& out = plan.parts[tile.part].out;
        if (out) put_all(tile, tile.rows(precision.type, out), Zeros{});
      });
    }
    auto angles = hold_angles(token, plan.rotation);
    token.for_each_tile([&](Tile auto& tile) {
      const Heads& heads = plan.parts[tile.part];
      if (tile.part == kValue) return copy_to(tile, heads.cache, heads.in, precision);
      auto x = input_anywhere(tile, precision.type, heads.in);
      auto out = tile.rows(precision.type, heads.out);
      auto cache = sink_of(tile, heads.cache, precision);
      if constexpr (std::same_as<AnyPlan, RopePlan>) {
        if (!out) out = cache.rows;
        if (out) rotate(tile, x, angles, plan.rotation, precision, out);
      } else {
        auto weight = tile.part == kQuery ? q_weight : k_weight;
        auto y = rms_normalized_if_weighted(tile, x, weight, heads.norm, precision);
        rotate(tile, y, angles, plan.rotation, precision,
               BothSinks<decltype(out), decltype(cache)>{out, cache});
      }
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND
