// The filters of sampling. Each raises the floor of a row of logits.
#pragma once

#include <cstdint>

#include "kernels/stages/cuts.hpp"
#include "kernels/stages/masses.hpp"

namespace mortar::MORTAR_BACKEND {

/// What every operator keeps: at a temperature of 0 the best token, and beside a +inf only those.
MORTAR_FN void keep_candidates(auto& logits) {
  if (logits.settings.temperature == 0) logits.floor = logits.best - 1;
  if (value_of(logits.best) == kInfinity) logits.keep_from(kInfinity);
}

MORTAR_FN bool only_best_is_left(const auto& logits) { return logits.floor == logits.best - 1; }

MORTAR_FN void keep_min_p(auto& logits, Distribution distribution) {
  const float share = logits.settings.min_p;
  if (share > 0) logits.keep_from(distribution.logit_with(larger(share, 0x1p-126F)));
}

MORTAR_FN void keep_top_k(auto& logits) {
  const int64_t k = logits.settings.top_k;
  if (k == 1) logits.floor = logits.best - 1;
  if (k == 0 || k >= logits.row.width || only_best_is_left(logits)) return;
  logits.floor = logits.row.once(logits.floor, [&] {
    if (k < logits.row.chunks()) return kth_best(logits, k, logits.floor + 1) - 1;
    return floor_of_many(logits, k, EachWeighsOne{});
  });
}

MORTAR_FN void keep_top_p(auto& logits, Distribution distribution) {
  const float share = logits.settings.top_p;
  if (share == 1 || only_best_is_left(logits)) return;
  const uint64_t total = total_mass(logits, distribution);
  logits.floor = logits.row.once(logits.floor, [&] {
    // Tokens this light cannot together weigh as much as is dropped, so none is needed.
    const double light =
        (1.0 - share) * (static_cast<double>(total) / kUnitMass) / (2.0 * logits.row.width);
    if (light > 0x1p-38) logits.keep_from(distribution.logit_with(light));
    return floor_of_many(logits, share_of(total, share), distribution);
  });
}

}  // namespace mortar::MORTAR_BACKEND
