// The best elements of a row, found without sorting it. A key packs a value and its column, so that
// the larger key is the better element: the larger value, then the lower column.
#pragma once

#include <cstdint>

#include "kernels/backend.hpp"

namespace mortar::MORTAR_BACKEND {

using Key = uint64_t;

inline constexpr float kInfinity = __builtin_huge_valf();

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
  return value_of_rank((key_of(value, 0) >> 32) - (value == 0 ? 2 : 1));
}

/// A test of whether elements are better than a key whose value is above -inf.
MORTAR_FN auto better_than(Key key) {
  const float value = value_of(key);
  return [value, below = just_below(value), column = static_cast<uint32_t>(column_of(key))](
             auto at, auto x) { return select(at.columns() < column, below, value) < x; };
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

/// A team's histogram of keys, and its list of them.
template <class Row>
class Selection {
 public:
  static constexpr int kListed = 1024;

  MORTAR_FN explicit Selection(const Row& row)
      : row_(row), memory_(*reinterpret_cast<Memory*>(row.memory())) {}

  /// The largest key such that the elements from there up weigh `need`; `range.low` if all of the
  /// range weighs less. `visit(range, add)` calls `add(key, weight)` for a thread's share of those
  /// in a range. Each round narrows it to one bin, until few enough are left to list.
  template <class Visit>
  MORTAR_OUTLINED Key find_cut(KeyRange range, uint64_t need, const Visit& visit) const {
    for (bool listed = false; range.low < range.high;) {
      const int bin_bits = listed ? kCoarseBits + 1 : Row::kBinBits;
      const int shift = larger(64 - __builtin_clzll(range.high - range.low) - bin_bits, 0);
      const int count = listed ? memory_.count : 0;
      clear(1 << bin_bits, count);

      Totals extremes;
      uint64_t* bins = memory_.bins;
      auto weigh = [&extremes, this, bins, shift, low = range.low](Key key, uint64_t weight) {
        row_.add(bins + ((key - low) >> shift), weight);
        extremes = combined(Combine::largest, extremes, {key, ~key});
      };
      if (listed) {
        row_.for_each_index(count, [&](int64_t i) {
          if (range.has(memory_.keys[i])) weigh(memory_.keys[i], memory_.weights[i]);
        });
      } else {
        visit(range, [&](Key key, uint64_t weight) {
          weigh(key, weight);
          append(key, weight);
        });
      }
      extremes = row_.combine(Combine::largest, extremes);
      listed = memory_.count < kListed;

      const int bin = find_bin(1 << bin_bits, need);
      if (bin < 0) break;
      const Key first = range.low + (Key(bin) << shift);
      range = {larger(first, ~extremes.second),
               first + smaller((Key{1} << shift) - 1, extremes.first - first)};
    }
    return range.low;
  }

  /// Calls `body(place, key)` for each element in `range`, with its place among them, best first.
  /// There are at most kListed.
  template <class Visit, class Body>
  MORTAR_FN void for_each_in_order(KeyRange range, const Visit& visit, const Body& body) const {
    clear(0, 0);
    visit(range, [&](Key key, uint64_t weight) { append(key, weight); });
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
  /// Bins are searched in groups of this many bits.
  static constexpr int kCoarseBits = 5;

  struct [[gnu::may_alias]] Memory {
    uint64_t bins[1 << Row::kBinBits];
    uint64_t groups[1 << (Row::kBinBits - kCoarseBits)];
    Key keys[kListed];
    uint64_t weights[kListed];
    uint32_t count;
  };
  static_assert(sizeof(Memory) <= Row::kMemoryBytes);

  MORTAR_FN void clear(int bins, int listed) const {
    row_.synchronize();
    row_.for_each_index(bins, [&](int64_t bin) { memory_.bins[bin] = 0; });
    if (row_.lane() == 0) memory_.count = listed;
    row_.synchronize();
  }

  MORTAR_FN void append(Key key, uint64_t weight) const {
    const uint32_t place = row_.add(&memory_.count, 1);
    if (place >= kListed) return;
    memory_.keys[place] = key;
    memory_.weights[place] = weight;
  }

  /// The bin in which the weights from the top reach `need`, which loses those above; or -1.
  MORTAR_FN int find_bin(int bins, uint64_t& need) const {
    row_.for_each_index(bins >> kCoarseBits, [&](int64_t group) {
      uint64_t weight = 0;
      for (int bin = 0; bin < 1 << kCoarseBits; ++bin)
        weight += memory_.bins[(group << kCoarseBits) + bin];
      memory_.groups[group] = weight;
    });
    row_.synchronize();
    int group = (bins >> kCoarseBits) - 1;
    for (; group >= 0 && memory_.groups[group] < need; --group) need -= memory_.groups[group];
    if (group < 0) return -1;
    int bin = ((group + 1) << kCoarseBits) - 1;
    for (; memory_.bins[bin] < need; --bin) need -= memory_.bins[bin];
    return bin;
  }

  const Row& row_;
  Memory& memory_;
};

}  // namespace mortar::MORTAR_BACKEND
