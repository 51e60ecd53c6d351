// Where to cut a row so that the best tokens have a given count or mass. One team does it alone.
#pragma once

#include <cstdint>

#include "kernels/stages/logits.hpp"

namespace mortar::MORTAR_BACKEND {

template <class W>
MORTAR_FN uint32_t first_of(W words) {
  if constexpr (kIsPair<W>) {
    return first_of(words.low);
  } else {
    return first_word(words);
  }
}

template <class W>
MORTAR_FN bool are_equal(W words) {
  return all(fold(words ^ first_of(words), [](Word a, Word b) { return a | b; }) == 0U);
}

/// Calls `body(at, x)` for a thread's share of the chunks that may have keys from `low` up.
MORTAR_FN void search(const auto& logits, Key low, const auto& body) {
  logits.row.for_each_chunk({0, logits.row.chunks()}, [&](Chunk chunk) {
    if (key_of(logits.top(chunk), chunk.begin) < low) return;
    auto x = logits.values(chunk);
    logits.row.for_each_step(chunk, [&](auto at) { body(at, x(at)); });
  });
}

/// The tokens, as a Selection visits them. `weigh(x)` gives their Weights.
MORTAR_FN auto tokens_of(const auto& logits, const auto& weigh) {
  return [&logits, weigh](auto& tally) {
    const KeyRange range = tally.range;
    search(logits, range.low, [&]<class V>(auto at, V x) {
      auto ranks = rank_of(x);
      auto wanted = range.may_have(ranks);
      if (!any(wanted)) return;
      auto weights = weigh(x);
      if (are_equal(ranks)) {
        const uint64_t each = weight_of(first_of(weights.high), first_of(weights.low));
        if (tally.add_equal(key_of(first_of(ranks), at.column), kLanes<V>, each)) return;
      }
      auto add = [&](int column, uint32_t rank, uint32_t high, uint32_t low) {
        tally.add(key_of(rank, column), weight_of(high, low));
      };
      for_each_lane(wanted, at.column, add, ranks, weights.high, weights.low);
    });
  };
}

/// The key of the kth best token, or `low` if fewer are from there up.
MORTAR_FN Key kth_best(const auto& logits, int64_t k, Key low) {
  const Selection selection(logits.row);
  // It is no worse than the kth best of the chunks' tops, wherever in them those lie.
  auto tops = [&logits](auto& tally) {
    logits.row.for_each_chunk({0, logits.row.chunks()}, [&](Chunk chunk) {
      tally.add(key_of(logits.top(chunk), chunk.end - 1), 1);
    });
  };
  if (k < logits.row.chunks()) low = selection.find_cut({low, logits.best}, k, tops);
  return selection.find_cut({low, logits.best}, k, tokens_of(logits, EachWeighsOne{}));
}

/// The floor above which the tokens weigh `need`, where those may be many. The first round does
/// little for each token, and its bins are by the distance from the best, which spreads logits
/// better than their keys do.
MORTAR_OUTLINED Key floor_of_many(const auto& logits, uint64_t need, const auto& weigh) {
  const Selection selection(logits.row);
  constexpr uint32_t kLastBin = decltype(selection)::kBins - 1;
  // Sixteen octaves, from 2^-9.
  auto bin_of = [top = smaller(value_of(logits.best), largest_finite(F32{}))](auto x) {
    constexpr int kShift = kMantissaBits + 4 - std::remove_cvref_t<decltype(logits.row)>::kBinBits;
    auto steps = (bits(max(top - x, 0x1p-9F)) - __builtin_bit_cast(uint32_t, 0x1p-9F)) >> kShift;
    return kLastBin - min(steps, kLastBin);
  };
  const int bin = selection.find_own_bin(need, [&] {
    search(logits, logits.floor + 1, [&, weigh]<class V>(auto at, V x) {
      auto wanted = -kInfinity < x;
      if (!any(wanted)) return;
      auto weights = weigh(x);
      if (are_equal(bits(x))) {
        return selection.add_to_bin(
            first_of(bin_of(x)),
            kLanes<V> * weight_of(first_of(weights.high), first_of(weights.low)));
      }
      auto add = [&](int /*column*/, uint32_t own, uint32_t high, uint32_t low) {
        selection.add_to_bin(own, weight_of(high, low));
      };
      for_each_lane(wanted, at.column, add, bin_of(x), weights.high, weights.low);
    });
  });
  if (bin < 0) return logits.floor;

  auto first_key_from = [&](uint32_t wanted) {
    uint32_t below = logits.kNoFloor >> 32;
    uint32_t from = (logits.best >> 32) + 1;
    while (from - below > 1) {
      const uint32_t middle = below + (from - below) / 2;
      (first_word(bin_of(Float(value_of_rank(middle)))) < wanted ? below : from) = middle;
    }
    return Key{from} << 32;
  };
  const KeyRange range{larger(first_key_from(bin), logits.floor + 1), first_key_from(bin + 1) - 1};
  return selection.find_cut(range, need, tokens_of(logits, weigh)) - 1;
}

}  // namespace mortar::MORTAR_BACKEND
