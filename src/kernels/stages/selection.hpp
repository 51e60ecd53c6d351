// The best elements of a row, found without sorting it. A key packs a value and its column, so that
// the larger key is the better element: the larger value, then the lower column.
#pragma once

#include <cstdint>

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

using Key = uint64_t;

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kNan = __builtin_nanf("");

/// Orders as the values do, with -0 as +0.
template <class V>
MORTAR_FN auto rank_of(V x) {
  auto word = bits(x + 0.0F);
  return word ^ ((0U - (word >> 31)) | kSignBit);
}

MORTAR_FN float value_of_rank(uint32_t rank) {
  return __builtin_bit_cast(float, rank >= kSignBit ? rank ^ kSignBit : ~rank);
}

MORTAR_FN Key key_of(uint32_t rank, int column) {
  return Key{rank} << 32 | ~static_cast<uint32_t>(column);
}
MORTAR_FN Key key_of(float value, int column) {
  return key_of(first_word(rank_of(Float(value))), column);
}
MORTAR_FN float value_of(Key key) { return value_of_rank(key >> 32); }
MORTAR_FN int column_of(Key key) { return static_cast<int>(~static_cast<uint32_t>(key)); }

/// The largest number below `value`.
MORTAR_FN float just_below(float value) {
  if (value == 0) return -0x1p-149F;
  return __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, value) + (value > 0 ? -1U : 1U));
}

/// A test of whether elements are better than a key whose value is above -inf.
MORTAR_FN auto better_than(Key key) {
  const float value = value_of(key);
  return [value, below = just_below(value), column = static_cast<uint32_t>(column_of(key))](
             auto at, auto x) { return select(at.columns() < column, below, value) < x; };
}

/// The key of a step's best lane.
template <class At>
MORTAR_FN Key best_of(At at, typename At::Words ranks) {
  auto larger_lanes = [](Word a, Word b) { return max(a, b); };
  const uint32_t best = across_lanes(fold(ranks, larger_lanes), larger_lanes);
  return key_of(best, at.column + lowest_bit(lane_bits(ranks == best)));
}

/// The same among the lanes that are worse than `limit`. Its rank is 0 if there are none.
template <class At>
MORTAR_FN Key best_below(Key limit, At at, typename At::Words ranks) {
  const auto rank = static_cast<uint32_t>(limit >> 32);
  auto most = select(static_cast<uint32_t>(column_of(limit)) < at.columns(), rank, rank - 1);
  return best_of(at, select(min(ranks, most) == ranks, ranks, 0U));
}

/// The keys from `low` to `high`.
struct KeyRange {
  Key low;
  Key high;

  [[nodiscard]] MORTAR_FN bool has(Key key) const { return key - low <= high - low; }

  /// The lanes whose keys may be among them.
  template <class W>
  MORTAR_FN auto may_have(W ranks) const {
    return min(max(ranks, static_cast<uint32_t>(low >> 32)), static_cast<uint32_t>(high >> 32)) ==
           ranks;
  }
};

/// Each lane's weight is high · 2^20 + low, where low is signed.
template <class W>
struct Weights {
  W high;
  W low;
};

MORTAR_FN uint64_t weight_of(uint32_t high, uint32_t low) {
  return (uint64_t{high} << 20) + static_cast<int32_t>(low);
}

struct EachWeighsOne {
  template <class V>
  MORTAR_FN Weights<WordsOf<V>> operator()(V /*x*/) const {
    return {splat<WordsOf<V>>(0U), splat<WordsOf<V>>(1U)};
  }
};

/// A team's histogram of keys, and its list of them.
template <class Row>
class Selection {
 public:
  static constexpr int kListed = Row::kListed;
  static constexpr int kBins = 1 << Row::kBinBits;

  /// Takes one thread's share of the elements in a round.
  struct Tally {
    const Selection& selection;
    KeyRange range;
    int shift;
    bool lists;
    Totals extremes;  ///< The largest key, and the complement of the least.

    MORTAR_FN void add(Key key, uint64_t weight) {
      if (!range.has(key)) return;
      count(key, key, weight);
      if (lists) selection.append(key, weight);
    }

    /// Adds `columns` equal neighbours as one, if that can be done.
    MORTAR_FN bool add_equal(Key first, int columns, uint64_t weight) {
      const Key last = first - (columns - 1);
      if (first >> shift != last >> shift || !range.has(first) || !range.has(last)) return false;
      count(first, last, weight * columns);
      selection.row_.add(&selection.memory_.count, kListed + 1);  // The list lacks them.
      return true;
    }

    MORTAR_FN void count(Key first, Key last, uint64_t weight) {
      selection.add_to_bin((first >> shift) - (range.low >> shift), weight);
      extremes = combined(Combine::largest, extremes, {first, ~last});
    }
  };

  MORTAR_FN explicit Selection(const Row& row)
      : row_(row), memory_(*reinterpret_cast<Memory*>(row.memory())) {}

  /// The largest key such that the elements from there up weigh `need`; `range.low` if all of the
  /// range weighs less. `visit(tally)` offers at least the elements in the tally's range. Each
  /// round narrows that to one bin, and once few enough are left they come from the list.
  template <class Visit>
  MORTAR_OUTLINED Key find_cut(KeyRange range, uint64_t need, const Visit& visit) const {
    for (bool listed = false; range.low < range.high;) {
      const int bins = listed ? 2 << kGroupBits : kBins;
      int shift =
          larger(64 - __builtin_clzll(range.high - range.low) - __builtin_popcount(bins - 1), 0);
      if ((range.high >> shift) - (range.low >> shift) >= Key(bins)) ++shift;
      const int count = listed ? memory_.count : 0;
      clear(bins, count);

      Tally tally{*this, range, shift, !listed};
      if (listed) {
        row_.for_each_index(count,
                            [&](int64_t i) { tally.add(memory_.keys[i], memory_.weights[i]); });
      } else {
        visit(tally);
      }
      const Totals extremes = row_.combine(Combine::largest, tally.extremes);
      listed = memory_.count <= kListed;

      const int bin = find_bin(bins, need);
      if (bin < 0) break;
      const Key first = ((range.low >> shift) + bin) << shift;
      range = {larger(first, ~extremes.second),
               smaller(first + ((Key{1} << shift) - 1), extremes.first)};
    }
    return range.low;
  }

  /// A round with the caller's own bins, which `fill()` adds to. Returns as find_bin() does.
  template <class Fill>
  MORTAR_FN int find_own_bin(uint64_t& need, const Fill& fill) const {
    clear(kBins, 0);
    fill();
    row_.synchronize();
    return find_bin(kBins, need);
  }

  MORTAR_FN void add_to_bin(int64_t bin, uint64_t weight) const {
    row_.add(memory_.bins + bin, weight);
  }

  /// Calls `body(place, key)` for each element in `range`, with its place among them, best first.
  /// There are at most kListed.
  template <class Visit, class Body>
  MORTAR_FN void for_each_in_order(KeyRange range, const Visit& visit, const Body& body) const {
    clear(0, 0);
    Lister lister{*this, range};
    visit(lister);
    row_.synchronize();
    const int count = memory_.count;
    row_.for_each_index(count, [&](int64_t i) {
      const Key key = memory_.keys[i];
      int place = 0;
      for (int other = 0; other < count; ++other) place += memory_.keys[other] > key ? 1 : 0;
      body(place, key);
    });
  }

 private:
  struct Lister {
    const Selection& selection;
    KeyRange range;

    MORTAR_FN void add(Key key, uint64_t weight) const {
      if (range.has(key)) selection.append(key, weight);
    }
    MORTAR_FN static bool add_equal(Key /*first*/, int /*columns*/, uint64_t /*weight*/) {
      return false;
    }
  };

  /// Bins are searched in groups of this many bits.
  static constexpr int kGroupBits = 5;

  struct [[gnu::may_alias]] Memory {
    uint64_t bins[1 << Row::kBinBits];
    uint64_t groups[1 << (Row::kBinBits - kGroupBits)];
    Key keys[kListed];
    uint64_t weights[kListed];
    uint64_t count;
  };
  static_assert(sizeof(Memory) <= Row::kMemoryBytes);

  MORTAR_FN void clear(int bins, int listed) const {
    row_.synchronize();
    row_.for_each_index(bins, [&](int64_t bin) { memory_.bins[bin] = 0; });
    if (row_.lane() == 0) memory_.count = listed;
    row_.synchronize();
  }

  MORTAR_FN void append(Key key, uint64_t weight) const {
    const uint64_t place = row_.add(&memory_.count, 1);
    if (place >= kListed) return;
    memory_.keys[place] = key;
    memory_.weights[place] = weight;
  }

  /// The bin in which the weights from the top reach `need`, which loses those above; or -1.
  MORTAR_FN int find_bin(int bins, uint64_t& need) const {
    row_.for_each_index(bins >> kGroupBits, [&](int64_t group) {
      uint64_t weight = 0;
      for (int bin = 0; bin < 1 << kGroupBits; ++bin)
        weight += memory_.bins[(group << kGroupBits) + bin];
      memory_.groups[group] = weight;
    });
    row_.synchronize();
    int group = (bins >> kGroupBits) - 1;
    for (; group >= 0 && memory_.groups[group] < need; --group) need -= memory_.groups[group];
    if (group < 0) return -1;
    int bin = ((group + 1) << kGroupBits) - 1;
    for (; memory_.bins[bin] < need; --bin) need -= memory_.bins[bin];
    return bin;
  }

  const Row& row_;
  Memory& memory_;
};

}  // namespace mortar::MORTAR_BACKEND
