// What is done to logits before any is compared: the soft cap, the bias, the mask and penalties.
#pragma once

#include <cstdint>

#include "kernels/stages/maths.hpp"
#include "kernels/stages/selection.hpp"

namespace mortar::MORTAR_BACKEND {

/// How often a row's histories hold each token. Only the chunks that they touch are written.
template <class Row>
struct HistoryTable {
  using Entry [[gnu::may_alias]] = uint32_t;

  Entry* touched;  ///< For each chunk.
  Entry*
      entries;  ///< For each token: twice its count in the output, plus 1 if it is in the prompt.

  /// Fills in the chunks of the row's next step. Returns whether every id is in range.
  MORTAR_OUTLINED bool fill(const Row& row, const LogitsPlan& plan) const {
    const ChunkRange own = row.coming_chunks();
    if (own.first == own.end) return true;
    bool valid = true;
    auto for_each_token = [&](const IndexLists& history, const auto& body) {
      row.for_each_index(history.length, [&](int64_t entry) {
        const int64_t id = history(row.index, entry, row.reporter());
        valid = valid && id != IndexLists::kFaulty;
        if (id >= own.first * Row::kChunk && id < own.end * Row::kChunk) body(id);
      });
      row.synchronize();
    };
    row.for_each_chunk(own, [&](Chunk chunk) { touched[chunk.number] = 0; });
    row.synchronize();
    auto touch = [&](int64_t id) { row.add(touched + id / Row::kChunk, 1); };
    for_each_token(plan.prompt, touch);
    for_each_token(plan.output, touch);
    row.for_each_chunk(own, [&](Chunk chunk) {
      if (touched[chunk.number] == 0) return;
      row.for_each_step(chunk, [&](auto at) { as_rows().put(at, Zeros{}(at)); });
    });
    row.synchronize();
    for_each_token(plan.prompt, [&](int64_t id) { entries[id] = 1; });
    for_each_token(plan.output, [&](int64_t id) { row.add(entries + id, 2); });
    return valid;
  }

  [[nodiscard]] MORTAR_FN TileRows<F32> as_rows() const {
    return {{}, {reinterpret_cast<Byte*>(entries)}};
  }
};

/// 1 in the lanes of tokens that the mask allows.
template <class V, class Extent>
MORTAR_FN WordsOf<V> mask_bits(const LogitsPlan& plan, int64_t row, At<V, Extent> at) {
  if constexpr ((kLanes<V>) > 32) {
    return {mask_bits(plan, row, at.low()), mask_bits(plan, row, at.high())};
  } else {
    const int word = at.column / 32;
    const auto allowed = static_cast<uint32_t>(word < plan.mask_words ? plan.mask(word, row) : 0);
    return (splat<WordsOf<V>>(allowed) >> lane_numbers(As<WordsOf<V>>{}, at.column % 32)) & 1U;
  }
}

/// `history` is a HistoryTable's entries, or absent where they would be zeros.
template <class V, class Extent>
MORTAR_FN V penalized(V x, const LogitsPlan& plan, const RowSettings& settings, int64_t row,
                      TileRows<F32> history, At<V, Extent> at) {
  V seen = splat<V>(0.0F);
  V count = seen;
  if (history) {
    auto entries = bits(history(At<V, Whole>{0, at.column, {}}));
    seen = to_float(entries & 1U);
    count = to_float(entries >> 1);
  }
  auto counted = [&](const Rows& counts) {
    return max(to_float(bits(row_of(F32{}, counts, row)(at))), 0.0F);
  };
  if (plan.prompt_counts) seen = seen + counted(plan.prompt_counts);
  if (plan.output_counts) count = count + counted(plan.output_counts);
  auto repeated = 0.0F < seen + count;
  if (!any(repeated)) return x;
  x = select(repeated, select(0.0F < x, x / settings.repetition, x * settings.repetition), x);
  return select(0.0F < count, x - count * settings.frequency - settings.presence, x);
}

template <class V, class Extent>
MORTAR_FN V adjusted(V x, const LogitsPlan& plan, const RowSettings& settings, int64_t row,
                     TileRows<F32> history, At<V, Extent> at) {
  if (settings.soft_cap > 0) x = tanh_of(x / settings.soft_cap) * settings.soft_cap;
  if (plan.bias) x = x + row_of(plan.bias, row)(at);
  if (plan.masked) {
    V banned = select(x == x, -kInfinity, x);  // NOLINT(misc-redundant-expression): a NaN stays.
    x = select(mask_bits(plan, row, at) == 0U, banned, x);
  }
  if (history || plan.prompt_counts || plan.output_counts)
    x = penalized(x, plan, settings, row, history, at);
  return x;
}

}  // namespace mortar::MORTAR_BACKEND
