// Passes that write or count every token of a row of logits.
#pragma once

#include <cstdint>

#include "kernels/stages/masses.hpp"

namespace mortar::MORTAR_BACKEND {

/// Writes `formula(x)` for each logit x: `dropped` below the floor, and NaN if the row has no
/// answer.
MORTAR_FN void write_row(auto& logits, const Rows& tensor, float dropped, const auto& formula) {
  auto out = row_of(tensor, logits.row.index);
  logits.row.write([&](Chunk chunk) {
    if (logits.best == 0 || !logits.may_pass(chunk, logits.floor)) {
      const float value = logits.best == 0 ? kNan : dropped;
      return logits.row.for_each_place(
          chunk, [=]<class At>(At at) { out.put(at, splat<typename At::Floats>(value)); });
    }
    logits.with_values(chunk, [&](auto x) {
      logits.row.for_each_place(chunk, [=](auto at) { out.put(at, formula(x(at))); });
    });
  });
}

/// An f32 output can hold each exponential until their sum is known, so none is taken twice.
MORTAR_FN void softmax_in_place(auto& logits, Distribution distribution, TileRows<F32> out) {
  const Totals total = logits.row.reduce(Combine::sum, {}, [&](Chunk chunk, Totals& mass) {
    MassSum sum;
    logits.with_values(chunk, [&](auto x) {
      logits.row.for_each_place(chunk, [&](auto at) {
        auto e = distribution.exponential(x(at));
        out.put(at, e.mantissa * e.power);
        auto [high, low] = masses_of(e);
        sum.add(high, low);
      });
    });
    mass.first += sum.total();
  });
  logits.row.write([&, inverse = inverse_of_mass(total.first)](Chunk chunk) {
    logits.row.for_each_place(chunk, [=](auto at) { out.put(at, out(at) * inverse); });
  });
}

/// How many of a chunk's logits are at least `value`, which is above -inf.
MORTAR_FN uint32_t count_from(const auto& logits, Chunk chunk, float value) {
  if (logits.top(chunk) < value) return 0;
  Word count = 0U;
  logits.with_values(chunk, [&](auto x) {
    logits.row.for_each_step(
        chunk, [&](auto at) { count = count + fold(select(x(at) < value, 0U, 1U), Plus{}); });
  });
  return across_lanes(count, Plus{});
}

}  // namespace mortar::MORTAR_BACKEND
