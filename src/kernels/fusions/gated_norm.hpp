// RMSNorm before or after a gate, and perhaps quantization.
#pragma once

#include "kernels/stages/gate.hpp"
#include "kernels/stages/norm.hpp"
#include "kernels/stages/quantize.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Output>
MORTAR_FN void run(Team auto& team, auto precision, const GatedNormPlanTo<Output>& plan) {
  const bool gate_first = plan.order == GateOrder::gate_first;
  const Gate formula{plan.activation};
  const float offset = plan.norm.weight_offset != 0 ? plan.norm.weight_offset : -0.0F;
  auto shared = hold_weight(team, plan.grid.parts[0].width, plan.norm);
  clear_padding(team, plan.out);

  team.for_each_tile([&](Tile auto& tile) {
    auto x = input(tile, precision.type, plan.x);
    auto g = input(tile, precision.type, plan.gate);
    auto own = tile.rows(AnyFloat{plan.head_weights.dtype}, plan.head_weights);
    auto weight = [=](auto at) { return own ? own(at) + offset : shared(at); };
    auto gate = tile.hold([&](auto at) { return activate(formula, g(at)); });
    auto h = [=](auto at) { return gate_first ? x(at) * gate(at) : x(at); };
    auto normalized = rms_normalized(tile, h, weight, plan.norm.eps, precision);
    auto y = [=](auto at) {
      auto value = round_at<Rounding::norm>(precision, normalized(at));
      return gate_first ? value : value * gate(at);
    };
    write_to(tile, plan.out, y, precision);
  });
}

}  // namespace mortar::MORTAR_BACKEND
