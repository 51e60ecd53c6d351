#pragma once

#include "kernels/stages/quantize.hpp"

namespace mortar::MORTAR_BACKEND {

/// Writes `formula(h)` to `out`. h is x, plus the residual if there is one, and then is stored too.
MORTAR_FN void write_with_residual(Tile auto& tile, const Rows& x, const ResidualRows& residual,
                                   const auto& out, auto precision, const auto& formula) {
  auto write_formula = [&](const auto& h, const auto& also) {
    write_to(tile, out, formula(h), precision, also);
  };
  if (!residual.in) return write_formula(input(tile, precision.type, x), DoNothing{});
  auto stream = input(tile, precision.type, residual.in);
  auto branch = input(tile, precision.type, x);
  tile.write_and_hold([=](auto at) { return branch(at) + stream(at); },
                      tile.rows(precision.type, residual.out),
                      has(precision.rounding, Rounding::residual), write_formula);
}

}  // namespace mortar::MORTAR_BACKEND
