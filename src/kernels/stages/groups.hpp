// Leaves only the best groups of experts in a row of ranks.
#pragma once

#include <cstdint>

#include "kernels/stages/selection.hpp"

namespace mortar::MORTAR_BACKEND {

/// The two largest ranks that each lane has met.
struct BestTwo {
  Word first = 0U;
  Word second = 0U;

  MORTAR_FN void meet(Word rank) {
    second = max(second, min(first, rank));
    first = max(first, rank);
  }

  /// Gives every lane the two largest of all.
  template <int kDistance = kVectorLanes / 2>
  MORTAR_FN void share() {
    if constexpr (kDistance > 0) {
      second = max(second, bits(exchange(from_bits(second), kDistance)));
      meet(bits(exchange(from_bits(first), kDistance)));
      share<kDistance / 2>();
    }
  }
};

/// Sets the ranks of the other groups to 0. `keys` has room for one a group. Returns whether this
/// thread found a group with no value, as +inf and -inf give.
MORTAR_FN bool keep_best_groups(const auto& row, const RoutePlan& plan, const auto& ranks,
                                Key* keys) {
  const int size = row.width / plan.groups;
  auto for_each_vector = [&](int group, const auto& body) {
    for (int done = 0; done < size; done += kVectorLanes)
      body(ranks.address(group * size + done), First{size - done});
  };
  bool spoiled = false;
  row.synchronize();
  row.for_each_index(plan.groups, [&](int group) {
    BestTwo best;
    for_each_vector(group, [&](const Byte* from, First extent) {
      best.meet(bits(load<Float>(F32{}, from, extent)));
    });
    best.share();
    float value = value_of_rank(first_word(best.first));
    if (plan.bias && size > 1) value += value_of_rank(first_word(best.second));
    spoiled = spoiled || __builtin_isnan(value);
    keys[group] = key_of(value, group);
  });
  row.synchronize();
  row.for_each_index(plan.groups, [&](int group) {
    int better = 0;
    for (int other = 0; other < plan.groups; ++other) better += keys[other] > keys[group] ? 1 : 0;
    if (better < plan.top_groups) return;
    for_each_vector(group, [](Byte* to, First extent) { store(Float(0.0F), F32{}, to, extent); });
  });
  row.synchronize();
  return spoiled;
}

}  // namespace mortar::MORTAR_BACKEND
