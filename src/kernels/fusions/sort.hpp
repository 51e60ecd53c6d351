// A stable counting sort of routes by expert. Each thread counts a span of tokens in a histogram
// of its own, so every route's place follows from the counts alone.
#pragma once

#include <cstdint>

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
MORTAR_FN void run(SplitRow<Threads>& row, const SortPlan& plan) {
  using Count [[gnu::may_alias]] = int32_t;
  const int experts = plan.experts;
  const int choices = plan.ids.length;
  const int filler = plan.tokens * choices;
  const int room = plan.needs.team_bytes / (4 * (experts + 1)) - 1;
  const int spans = smaller<int64_t>(smaller(row.size(), room), (filler + 15) / 16);
  auto* starts = reinterpret_cast<Count*>(row.memory());
  auto counts_of = [=](int span) { return starts + (span + 1) * (experts + 1); };
  auto for_each_route = [&, ids = plan.ids, map = plan.expert_map](const auto& body) {
    row.for_each_index(spans, [&](int span) {
      Count* counts = counts_of(span);
      const int64_t end = plan.tokens * (span + 1) / spans;
      for (int64_t token = plan.tokens * span / spans; token < end; ++token) {
        for (int j = 0; j < choices; ++j) {
          int64_t expert = ids(token, j, row.reporter());
          if (map && expert >= 0) expert = map(expert, 0, row.reporter());
          body(token, j, expert >= 0 ? counts + expert : nullptr);
        }
      }
    });
    row.synchronize();
  };

  row.for_each_index(spans * (experts + 1), [&](int i) { counts_of(0)[i] = 0; });
  row.synchronize();
  for_each_route([](int64_t /*token*/, int /*j*/, Count* count) {
    if (count != nullptr) ++*count;
  });
  // Each count becomes that of the spans before it, and the totals are padded and summed.
  row.for_each_index(experts, [&](int expert) {
    int total = 0;
    for (int span = 0; span < spans; ++span) {
      const int count = counts_of(span)[expert];
      counts_of(span)[expert] = total;
      total += count;
    }
    starts[expert + 1] =
        plan.block == 1 ? total : (total + plan.block - 1) / plan.block * plan.block;
  });
  row.synchronize();
  if (row.lane() == 0) {
    int sum = starts[0] = 0;
    for (int expert = 1; expert <= experts; ++expert) starts[expert] = sum += starts[expert];
  }
  row.synchronize();

  row.for_each_index(experts + 1, [&](int expert) {
    const int start = starts[expert];
    put_number<int32_t>(plan.offsets, 0, start, expert);
    if (expert == experts) return;
    for (int span = 0; span < spans; ++span) counts_of(span)[expert] += start;
    const int end = starts[expert + 1];
    if (start == end) return;
    for (int block = start / plan.block; block < end / plan.block; ++block)
      put_number<int32_t>(plan.block_experts, 0, expert, block);
    for (int place = end - plan.block; place < end; ++place)
      put_number<int32_t>(plan.routes, 0, filler, place);
  });
  const int used = starts[experts];
  row.for_each_index(plan.length - used,
                     [&](int i) { put_number<int32_t>(plan.routes, 0, filler, used + i); });
  row.for_each_index((plan.length - used) / plan.block, [&](int i) {
    put_number<int32_t>(plan.block_experts, 0, -1, used / plan.block + i);
  });
  row.synchronize();
  for_each_route(
      [choices, places = plan.places, routes = plan.routes](int64_t token, int j, Count* next) {
        const int place = next != nullptr ? (*next)++ : -1;
        put_number<int32_t>(places, token, place, j);
        if (place >= 0) put_number<int32_t>(routes, 0, token * choices + j, place);
      });
}

}  // namespace mortar::MORTAR_BACKEND
