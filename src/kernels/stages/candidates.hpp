// A row's window of scores, where a NaN ranks last.
#pragma once

#include <cstdint>

#include "kernels/stages/selection.hpp"

namespace mortar::MORTAR_BACKEND {

template <Workers Threads>
class Candidates {
  using Row = SplitRow<Threads>;

 public:
  /// The row's width is already the window's.
  MORTAR_FN Candidates(const Row& row, TileRows<AnyFloat> scores) : row_(row), scores_(scores) {}

  /// Every candidate's key is from here up.
  [[nodiscard]] MORTAR_FN Key least() const { return key_of(0U, row_.width - 1); }

  /// Calls `body(key)`, in the order of columns, for each key from `low` up in these chunks.
  MORTAR_FN void for_each_from(Key low, Chunk chunk, const auto& body) const {
    // Comparing floats is cheaper than ranking them, and passes over nearly every step.
    const float value = value_of(low);
    const bool ties_pass = key_of(static_cast<uint32_t>(low >> 32), chunk.begin) >= low;
    const float limit = ties_pass ? just_below(value) : value;
    auto offer = [&](int column, uint32_t rank) {
      if (column < row_.width && key_of(rank, column) >= low) body(key_of(rank, column));
    };
    if (!(value > -kInfinity) || !row_.is_whole(chunk)) {
      return row_.for_each_step(chunk, [&](auto at) {
        for_each_lane(Zeros{}(at) == 0.0F, at.column, offer, ranked(row_.read(scores_, at)));
      });
    }
    with_type(scores_.type, [&](auto type) {
      row_.for_each_step(chunk, [&, x = scores_.as(type)](auto at) {
        auto wanted = limit < x(at);
        if (any(wanted)) for_each_lane(wanted, at.column, offer, rank_of(x(at)));
      });
    });
  }

  /// The key of the kth best. A sample suggests a bound that few more than k pass.
  [[nodiscard]] MORTAR_FN Key kth_best(int k) const {
    const Selection<Row> selection(row_);
    auto every = [this](auto& tally) {
      row_.for_each_chunk({0, row_.chunks()}, [&](Chunk chunk) {
        for_each_from(tally.range.low, chunk, [&](Key key) { tally.add(key, 1); });
      });
    };
    const Key highest = key_of(kInfinity, 0);
    for (Key bound = guess_bound(selection, k, highest);; bound = least()) {
      const Key cut = selection.find_cut({bound, highest}, k, every);
      if (cut != bound || bound == least()) return cut;
    }
  }

 private:
  template <class V>
  MORTAR_FN static auto ranked(V x) {
    return select(x == x, rank_of(x), 0U);  // NOLINT(misc-redundant-expression)
  }

  [[nodiscard]] MORTAR_FN Key guess_bound(const Selection<Row>& selection, int k,
                                          Key highest) const {
    const int width = row_.width;
    const int stride = larger(larger(k / 32, 16), (width + Row::kListed - 1) / Row::kListed);
    const int samples = width / stride;
    // Three standard deviations past the count that the best k would give.
    const float expected = static_cast<float>(k) / static_cast<float>(stride);
    const int need = static_cast<int>(expected + 3 * __builtin_sqrtf(expected)) + 3;
    if (need >= samples) return least();
    return selection.find_cut({least(), highest}, need, [&](auto& tally) {
      row_.for_each_index(samples, [&](int sample) {
        // Uneven steps, so that no period in the scores lines up with them.
        const int column =
            sample * stride + static_cast<int>(uint64_t{sample * 0x9E3779B9U} * stride >> 32);
        const float x = load_one(scores_.type, scores_.address(one_lane(column)));
        tally.add(key_of(first_word(ranked(Float(x))), column), 1);
      });
    });
  }

  const Row& row_;
  TileRows<AnyFloat> scores_;
};

}  // namespace mortar::MORTAR_BACKEND
