// A gated activation, and perhaps quantization.
#pragma once

#include "kernels/stages/gate.hpp"
#include "kernels/stages/quantize.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Output>
MORTAR_FN void run(Team auto& team, auto precision, const GatePlanTo<Output>& plan) {
  Gate formula = plan.formula;
  clear_padding(team, plan.out);
  team.for_each_token(plan.counts, [&](auto& token) {
    token.for_each_tile([&](Tile auto& tile) {
      auto g = input(tile, precision.type, plan.gate);
      auto u = input(tile, precision.type, plan.up);
      auto activation = tile.hold([&](auto at) { return activated(formula, g(at)); });
      auto y = [&](auto at) { return gated(formula, precision, activation(at), u(at)); };
      write_to(tile, plan.out, y, precision);
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND
