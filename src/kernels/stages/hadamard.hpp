#pragma once

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

/// Sylvester's transform of collected rows, in place, times width^-1/2, and its hand-off.
/// Butterflies run from the nearest neighbours outwards, whatever the length of a vector.
MORTAR_FN void hadamard(Tile auto& tile, const auto& row, auto precision) {
  const int width = tile.width;
  const int in_lanes = tile.lanes_at_once();
  tile.for_each([&](auto at) {
    auto x = row(at);
    for (int distance = 1; distance < in_lanes; distance *= 2) {
      const auto upper = (at.columns() & static_cast<uint32_t>(distance)) == 0U;
      x = fma(x, select(upper, 1.0F, -1.0F), exchange(x, distance));
    }
    row.put(at, x);
  });
  for (int distance = in_lanes; distance < width; distance *= 2) {
    tile.synchronize();
    tile.for_each_between(0, width / 2, [&](auto at) {
      auto lower = at.moved(at.column & -distance);
      auto a = row(lower);
      auto b = row(lower.moved(distance));
      row.put(lower, a + b);
      row.put(lower.moved(distance), a - b);
    });
  }
  tile.synchronize();
  auto scale = tile.broadcast(sqrt(Float(1.0F / static_cast<float>(width))));
  tile.for_each(
      [&](auto at) { row.put(at, round_at<Rounding::handoff>(precision, row(at) * scale(at))); });
  tile.synchronize();
}

}  // namespace mortar::MORTAR_BACKEND
