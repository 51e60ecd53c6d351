// Tokens' rows on their way to the experts, and back.
#pragma once

#include <cstdint>

#include "kernels/stages/maths.hpp"
#include "kernels/stages/quantize.hpp"

namespace mortar::MORTAR_BACKEND {

/// Rows that read as zeros where they are absent.
template <class Type>
struct OrZeros : TileRows<Type> {
  MORTAR_FN auto operator()(auto at) const {
    return *this ? TileRows<Type>::operator()(at) : Zeros{}(at);
  }
};

MORTAR_FN void run(Team auto& team, auto precision, const PermutePlan& plan) {
  team.for_each_token(plan.routes, [&](auto& place) {
    place.for_each_tile([&](Tile auto& tile) {
      auto move_as = [&](auto type) {
        auto out = tile.rows(type, plan.out);
        tile.has_slot() ? tile.copy(tile.slot_rows(type, plan.x), out)
                        : put_all(tile, out, Zeros{});
      };
      size_of(plan.out.dtype) == 1 ? move_as(Low8{}) : move_as(precision.type);
    });
  });
}

MORTAR_FN void run(Team auto& team, auto precision, const PermuteQuantizePlan& plan) {
  clear_padding(team, plan.out);
  team.for_each_token(plan.routes, [&](auto& place) {
    place.for_each_tile([&](Tile auto& tile) {
      quantize(tile,
               tile.read(OrZeros<decltype(precision.type)>{tile.slot_rows(precision.type, plan.x)}),
               plan.out);
    });
  });
}

MORTAR_FN void run(Team auto& team, auto precision, const CombinePlan& plan) {
  team.for_each_token(plan.tokens, [&](auto& token) {
    TileRows<AnyFloat> given{{plan.weights.dtype},
                             {plan.weights.data + plan.weights.offset(0, token.index, 0)}};
    auto weights = token.hold_columns(plan.top_k, given);
    token.for_each_tile([&](Tile auto& tile) {
      auto y = tile.rows(precision.type, plan.y);
      auto shared = tile.rows(precision.type, plan.shared);
      auto gate = tile.rows(AnyFloat{plan.shared_gate.dtype}, plan.shared_gate);
      const float share = gate ? first_lane(sigmoid(Float(load_one(gate.type, gate.start(0))))) : 1;
      auto combined = [=, places = plan.tokens.places.indices, choices = plan.top_k,
                       stride = plan.y.row_stride, scale = plan.scale,
                       number = token.index]<class At>(At at) {
        auto sum = Zeros{}(at);
        for (int j = 0; j < choices; ++j) {
          const int64_t place = places ? places(j, number) : j;
          if (place < 0) continue;
          auto x = load<typename At::Floats>(y.type, y.address(at) + place * stride, at.extent);
          sum = fma(x, first_lane(weights(one_lane(j))), sum);
        }
        return shared ? fma(sum, scale, shared(at) * share) : sum * scale;
      };
      write_to(tile, plan.out, combined, precision);
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND
