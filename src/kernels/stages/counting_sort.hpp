// The steps of a stable counting sort of routes by expert. Each thread counts a span of tokens in a
// histogram of its own, so every route's place follows from the counts alone.
#pragma once

#include <cstdint>

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
class CountingSort {
  using Count [[gnu::may_alias]] = int32_t;

 public:
  /// The team's memory holds each expert's start, then as many histograms as fit and have work.
  MORTAR_FN CountingSort(const SplitRow<Threads>& row, const SortPlan& plan)
      : row_(row),
        plan_(plan),
        experts_(plan.experts),
        filler_(plan.tokens * plan.ids.length),
        spans_(smaller(smaller(row.size(), plan.needs.team_bytes / (4 * (experts_ + 1)) - 1),
                       (filler_ + 15) / 16)),
        starts_(reinterpret_cast<Count*>(row.memory())) {}

  MORTAR_FN void count() const {
    row_.for_each_index(spans_ * (experts_ + 1), [&](int i) { counts_of(0)[i] = 0; });
    row_.synchronize();
    for_each_route([](int64_t /*token*/, int /*j*/, Count* count) {
      if (count != nullptr) ++*count;
    });
  }

  /// Each count becomes that of the spans before it, and the totals are padded and summed.
  MORTAR_FN void find_starts() const {
    row_.for_each_index(experts_, [&, block = plan_.block](int expert) {
      int total = 0;
      for (int span = 0; span < spans_; ++span) {
        const int count = counts_of(span)[expert];
        counts_of(span)[expert] = total;
        total += count;
      }
      starts_[expert + 1] = block == 1 ? total : (total + block - 1) / block * block;
    });
    row_.synchronize();
    if (row_.lane() == 0) {
      int sum = starts_[0] = 0;
      for (int expert = 1; expert <= experts_; ++expert) starts_[expert] = sum += starts_[expert];
    }
    row_.synchronize();
  }

  /// Writes the offsets and the blocks' experts, and the filler wherever a route may be missing.
  MORTAR_FN void lay_out_blocks() const {
    const int block = plan_.block;
    row_.for_each_index(experts_ + 1, [&](int expert) {
      const int start = starts_[expert];
      put_number<int32_t>(plan_.offsets, 0, start, expert);
      if (expert == experts_ || start == starts_[expert + 1]) return;
      const int end = starts_[expert + 1];
      for (int span = 0; span < spans_; ++span) counts_of(span)[expert] += start;
      for (int i = start / block; i < end / block; ++i)
        put_number<int32_t>(plan_.block_experts, 0, expert, i);
      for (int place = end - block; place < end; ++place)
        put_number<int32_t>(plan_.routes, 0, filler_, place);
    });
    const int used = starts_[experts_];
    row_.for_each_index(plan_.length - used,
                        [&](int i) { put_number<int32_t>(plan_.routes, 0, filler_, used + i); });
    row_.for_each_index((plan_.length - used) / block, [&](int i) {
      put_number<int32_t>(plan_.block_experts, 0, -1, used / block + i);
    });
    row_.synchronize();
  }

  MORTAR_FN void place_routes() const {
    for_each_route([choices = plan_.ids.length, places = plan_.places, routes = plan_.routes](
                       int64_t token, int j, Count* next) {
      const int place = next != nullptr ? (*next)++ : -1;
      put_number<int32_t>(places, token, place, j);
      if (place >= 0) put_number<int32_t>(routes, 0, token * choices + j, place);
    });
  }

 private:
  [[nodiscard]] MORTAR_FN Count* counts_of(int span) const {
    return starts_ + (span + 1) * (experts_ + 1);
  }

  /// Calls `body(token, j, its expert's count in this span, or null)`.
  MORTAR_FN void for_each_route(const auto& body) const {
    row_.for_each_index(spans_, [&, ids = plan_.ids, map = plan_.expert_map](int span) {
      Count* counts = counts_of(span);
      const int64_t end = plan_.tokens * (span + 1) / spans_;
      for (int64_t token = plan_.tokens * span / spans_; token < end; ++token) {
        for (int j = 0; j < ids.length; ++j) {
          int64_t expert = ids(token, j, row_.reporter());
          if (map && expert >= 0) expert = map(expert, 0, row_.reporter());
          body(token, j, expert >= 0 ? counts + expert : nullptr);
        }
      }
    });
    row_.synchronize();
  }

  const SplitRow<Threads>& row_;
  const SortPlan& plan_;
  int experts_;
  int filler_;
  int spans_;
  Count* starts_;
};

}  // namespace mortar::MORTAR_BACKEND
