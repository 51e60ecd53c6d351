// The masses of a row of logits, chunk by chunk.
#pragma once

#include <cstdint>

#include "kernels/stages/distribution.hpp"
#include "kernels/stages/logits.hpp"

namespace mortar::MORTAR_BACKEND {

MORTAR_FN uint64_t weigh(const auto& logits, Distribution distribution, Chunk chunk) {
  if (!logits.may_pass(chunk, logits.floor) || distribution.is_weightless(logits.top(chunk)))
    return 0;
  MassSum sum;
  logits.with_values(chunk, [&](auto x) {
    logits.row.for_each_step(chunk, [&](auto at) {
      auto [high, low] = distribution(x(at));
      sum.add(high, low);
    });
  });
  return sum.total();
}

/// The mass of a chunk's tokens that are better than `mark`; and second, if `whole`, of them all.
MORTAR_FN Totals weigh_ahead(const auto& logits, Distribution distribution, Chunk chunk, Key mark,
                             bool whole) {
  auto is_ahead = better_than(mark);
  const float below = just_below(value_of(mark));
  MassSum ahead;
  MassSum every;
  logits.with_values(chunk, [&](auto x) {
    logits.row.for_each_step(chunk, [&](auto at) {
      if (!whole && !any(below < x(at))) return;
      auto [high, low] = distribution(x(at));
      auto wanted = is_ahead(at, x(at));
      ahead.add(select(wanted, high, 0U), select(wanted, low, 0U));
      every.add(high, low);
    });
  });
  return {ahead.total(), every.total()};
}

/// A step: the mass of the chunks for which `wanted(chunk)`.
MORTAR_FN uint64_t total_mass(auto& logits, Distribution distribution, const auto& wanted) {
  auto add = [&](Chunk chunk, Totals& sum) {
    if (wanted(chunk)) sum.first += weigh(logits, distribution, chunk);
  };
  return logits.row.reduce(Combine::sum, {}, add).first;
}

MORTAR_FN uint64_t total_mass(auto& logits, Distribution distribution) {
  return total_mass(logits, distribution, [](Chunk /*chunk*/) { return true; });
}

}  // namespace mortar::MORTAR_BACKEND
