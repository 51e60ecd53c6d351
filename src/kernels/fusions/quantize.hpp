// Quantization alone, and its inverse.
#pragma once

#include "kernels/stages/quantize.hpp"

namespace mortar::MORTAR_BACKEND {

MORTAR_FN void run(Team auto& team, auto precision, const QuantizePlan& plan) {
  clear_padding(team, plan.out);
  team.for_each_tile(
      [&](Tile auto& tile) { quantize(tile, input(tile, precision.type, plan.x), plan.out); });
}

MORTAR_FN void run(Team auto& team, auto precision, const DequantizePlan& plan) {
  team.for_each_tile(
      [&](Tile auto& tile) { dequantize(tile, plan.x, tile.rows(precision.type, plan.out)); });
}

}  // namespace mortar::MORTAR_BACKEND
