// Residual add, RMSNorm or LayerNorm, and perhaps quantization.
#pragma once

#include "kernels/stages/norm.hpp"
#include "kernels/stages/residual.hpp"

namespace mortar::MORTAR_BACKEND {

template <class Output>
MORTAR_FN void run(Team auto& team, auto precision, const NormPlan<NormKind::rms, Output>& plan) {
  auto weight = hold_weight(team, plan.grid.parts[0].width, plan.norm);
  clear_padding(team, plan.out);
  team.for_each_tile([&](Tile auto& tile) {
    write_with_residual(tile, plan.x, plan.residual, plan.out, precision, [&](const auto& h) {
      return rms_normalized(tile, h, weight, plan.norm.eps, precision);
    });
  });
}

template <class Output>
MORTAR_FN void run(Team auto& team, auto precision, const NormPlan<NormKind::layer, Output>& plan) {
  auto weight = hold_weight(team, plan.grid.parts[0].width, plan.norm);
  auto bias = hold_bias(team, plan.grid.parts[0].width, plan.norm);
  clear_padding(team, plan.out);
  team.for_each_tile([&](Tile auto& tile) {
    write_with_residual(tile, plan.x, plan.residual, plan.out, precision, [&](const auto& h) {
      return layer_normalized(tile, h, weight, bias, plan.norm.eps);
    });
  });
}

}  // namespace mortar::MORTAR_BACKEND
