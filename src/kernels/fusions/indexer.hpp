// DeepSeek V3.2's indexer.
#pragma once

#include "kernels/stages/caches.hpp"
#include "kernels/stages/hadamard.hpp"
#include "kernels/stages/norm.hpp"
#include "kernels/stages/rotate.hpp"

namespace mortar::MORTAR_BACKEND {

/// Where the weight of the tile's head `row` goes.
MORTAR_FN float& weight_of(Tile auto& tile, const IndexerPlan& plan, int row) {
  return *reinterpret_cast<float*>(tile.rows(F32{}, plan.weights).start(row));
}

/// Each head of q is one group, whose scale goes into that head's weight.
MORTAR_FN void quantize_queries(Tile auto& tile, const auto& q, const IndexerPlan& plan) {
  auto codes = tile.rows(Low8{}, plan.q_codes);
  auto given = tile.rows(AnyFloat{plan.head_weights.dtype}, plan.head_weights);
  auto weigh = [&](int row, int /*group*/, uint32_t scale) {
    weight_of(tile, plan, row) = load_one(given.type, given.start(row)) *
                                 __builtin_bit_cast(float, scale) * plan.weights_scale;
  };
  quantize_groups(tile, q, plan.q_quantizer, weigh,
                  [=](auto at, auto encoded) { codes.put(at, from_bits(encoded)); });
}

MORTAR_FN void run(Team auto& team, auto precision, const IndexerPlan& plan) {
  auto k_weight = hold_weight(team, plan.grid.parts[1].width, plan.k_norm);
  auto k_bias = hold_bias(team, plan.grid.parts[1].width, plan.k_norm);

  team.for_each_token(SlotsAndPositions{plan.slots, plan.rotation.positions}, [&](auto& token) {
    if (token.indices().outcome == Outcome::zeros) {
      return token.for_each_tile([&](Tile auto& tile) {
        if (tile.part == 1) return;
        put_all(tile, tile.rows(Low8{}, plan.q_codes), Zeros{});
        tile.for_each_row([&](int row) { weight_of(tile, plan, row) = 0; });
      });
    }
    auto angles = hold_angles(token, plan.rotation);
    token.for_each_tile([&](Tile auto& tile) {
      const bool is_key = tile.part == 1;
      if (is_key && !tile.has_slot()) return;
      auto x = input_anywhere(tile, precision.type, plan.in[tile.part]);
      auto y = tile.collect([&](const auto& row) {
        auto sink = handing_off(row, precision);
        if (!is_key) return rotate(tile, x, angles, plan.rotation, precision, sink);
        auto k = layer_normalized(tile, x, k_weight, k_bias, plan.k_norm.eps);
        rotate(tile, handed_off(k, precision), angles, plan.rotation, precision, sink);
      });
      if (plan.hadamard) hadamard(tile, y, precision);
      is_key ? quantize(tile, tile.hold(y), plan.cache)
             : quantize_queries(tile, tile.hold(y), plan);
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND
