// A row of adjusted logits. One pass notes each chunk's largest, and later ones skip by that. The
// filters all keep the best tokens, so together they are one key: the floor.
#pragma once

#include <cstdint>

#include "kernels/stages/adjustments.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
class Logits {
 public:
  using Row = SplitRow<Threads>;
  using Note [[gnu::may_alias]] = float;
  static constexpr Key kNoFloor =
      Key{~(kSignBit | kInfinityBits)} << 32 | UINT32_MAX;  // -inf, first.

  Row& row;
  const RowSettings settings;
  Key best = 0;  ///< 0 if the row has no answer.
  /// Tokens whose keys are not above it read as -inf.
  Key floor = kNoFloor;

  MORTAR_FN Logits(Row& split_row, const LogitsPlan& plan)
      : row(split_row),
        settings(plan.settings(row.index, row.reporter())),
        plan_(plan),
        stored_(row_of(plan.logits, row.index)),
        notes_(reinterpret_cast<Note*>(row.notes())),
        adjusts_(settings.soft_cap > 0 || plan.bias || plan.masked || plan.prompt_counts ||
                 plan.output_counts) {
    if (settings.valid) find_best();
  }

  [[nodiscard]] MORTAR_FN float top(Chunk chunk) const { return notes_[chunk.number]; }
  /// A number that the kernel keeps for the chunk. It starts as +inf.
  [[nodiscard]] MORTAR_FN Note& note(Chunk chunk) const {
    return notes_[row.chunks() + chunk.number];
  }
  [[nodiscard]] MORTAR_FN bool may_pass(Chunk chunk, Key key) const {
    const float value = value_of(key);
    return top(chunk) > value || (top(chunk) == value && chunk.begin < column_of(key));
  }

  /// The chunk as an expression for for_each_step(), until this thread asks for another.
  [[nodiscard]] MORTAR_FN auto values(Chunk chunk) const {
    stage(chunk);
    return row.staging(chunk);
  }

  /// Calls `body` with the same. Where it can, that reads the logits themselves, at the price of a
  /// copy of `body` for each type.
  template <class Body>
  MORTAR_FN auto with_values(Chunk chunk, const Body& body) const {
    if (adjusts_ || floor != kNoFloor || history(chunk) || !row.is_whole(chunk))
      return body(values(chunk));
    return with_type(stored_.type, [&](auto type) { return body(stored_.as(type)); });
  }

  [[nodiscard]] MORTAR_FN Key key_at(int column) const {
    return key_of(values(row.chunk(column / Row::kChunk)).at_column(column), column);
  }

  /// Drops the tokens below `value`.
  MORTAR_FN void keep_from(float value) {
    if (value > -kInfinity) floor = larger(floor, key_of(value, row.width));
  }

 private:
  [[nodiscard]] MORTAR_FN HistoryTable<Row> table() const {
    using Entry = typename HistoryTable<Row>::Entry;
    const int aligned = (3 * row.chunks() + 3) / 4 * 4;
    return {reinterpret_cast<Entry*>(notes_ + 2 * row.chunks()),
            reinterpret_cast<Entry*>(notes_ + aligned)};
  }

  [[nodiscard]] MORTAR_FN TileRows<F32> history(Chunk chunk) const {
    const bool touched = plan_.has_histories() && table().touched[chunk.number] != 0;
    return touched ? table().as_rows() : TileRows<F32>{};
  }

  MORTAR_OUTLINED void stage(Chunk chunk) const {
    auto stored = stored_;
    auto staged = row.staging(chunk);
    auto seen = history(chunk);
    const bool adjusts = adjusts_ || seen;
    const bool floored = floor != kNoFloor;
    auto survives = better_than(floor);
    row.for_each_place(chunk, [&](auto at) {
      auto x = stored(at);
      if (adjusts) x = adjusted(x, plan_, settings, row.index, seen, at);
      if (floored) x = select(survives(at, x), x, -kInfinity);
      staged.put(at, within(at.extent, x, -kInfinity));
    });
  }

  /// NaN if the chunk holds one.
  [[nodiscard]] MORTAR_FN float find_top(Chunk chunk) const {
    Float largest = -kInfinity;
    Float sum = 0.0F;
    with_values(chunk, [&](auto x) {
      row.for_each_step(chunk, [&](auto at) {
        largest = max(largest, fold(x(at), [](Float a, Float b) { return max(a, b); }));
        sum = sum + fold(x(at), Plus{});
      });
    });
    // Infinities of both signs make the sum NaN too.
    if (__builtin_expect(!all(sum == sum), 0)) {  // NOLINT(misc-redundant-expression)
      bool clean = true;
      auto x = values(chunk);
      row.for_each_step(
          chunk, [&](auto at) { clean = clean && !any(kInfinityBits < magnitude_bits(x(at))); });
      if (!clean) return __builtin_nanf("");
    }
    auto larger_lane = [](Word a, Word b) { return bits(max(from_bits(a), from_bits(b))); };
    return __builtin_bit_cast(float, across_lanes(bits(largest), larger_lane));
  }

  MORTAR_FN void find_best() {
    const bool valid = !plan_.has_histories() || table().fill(row, plan_);
    auto [first, spoiled] =
        row.reduce(Combine::largest, {0, valid ? 0U : 1U}, [&](Chunk chunk, Totals& found) {
          const float value = find_top(chunk);
          notes_[chunk.number] = value;
          note(chunk) = kInfinity;
          found = combined(Combine::largest, found,
                           {key_of(value, chunk.begin),
                            value == value ? 0U : 1U});  // NOLINT(misc-redundant-expression)
        });
    if (row.stopped() || spoiled != 0 || first <= kNoFloor) return;
    const Chunk chunk = row.chunk(column_of(first) / Row::kChunk);
    auto x = values(chunk);
    row.for_each_step(chunk, [&](auto at) {
      if (best != 0) return;
      for_each_lane(x(at) == value_of(first), at.column,
                    [&](int column) { best = larger(best, key_of(value_of(first), column)); });
    });
  }

  const LogitsPlan& plan_;
  TileRows<AnyFloat> stored_;
  Note* notes_;
  bool adjusts_;
};

}  // namespace mortar::MORTAR_BACKEND
