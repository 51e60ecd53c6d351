// Sums of rows and maxima of groups. Values that belong to a row or a group, such as 1 / rms, are
// computed for a vector of them at once.
#pragma once

#include <cstdint>

#include "cpu/scratch.hpp"

namespace mortar::MORTAR_BACKEND {

inline constexpr int kSumPacks = kSumLanes / kLanes<Pack>;

/// Folds every kCount neighbouring lanes of `vectors` to one, neighbours first. Only the first
/// `filled` vectors are read, and the lanes that the others would give are unspecified.
template <int kCount, class Combine>
Float fold_lanes(const Float* vectors, int filled, const Combine& combine) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    constexpr int kHalf = kCount / 2;
    Float first = fold_lanes<kHalf>(vectors, filled, combine);
    Float second =
        filled > kHalf ? fold_lanes<kHalf>(vectors + kHalf, filled - kHalf, combine) : first;
    return combine(evens(first, second), odds(first, second));
  }
}

inline constexpr auto kLarger = [](Float a, Float b) { return from_bits(max(bits(a), bits(b))); };

template <class V>
Float largest_of(V magnitudes) {
  if constexpr (kIsPair<V>) {
    return kLarger(largest_of(magnitudes.low), largest_of(magnitudes.high));
  } else {
    return magnitudes;
  }
}

/// The part of a tile that needs only its size.
class Reductions : public Place {
 public:
  Reductions(const Place& place, int rows) : Place(place), rows_(rows) {}

  /// Each row's sum by the summation tree, where `add(total, value)` adds one term.
  template <class Values, class Add>
  Float sum(const Values& values, const Add& add) const {
    Float totals[kSumLanes];
    int row = 0;
    do {
      Pack total[kSumPacks];
      MORTAR_UNROLL
      for (Pack& pack : total) pack = splat<Pack>(0.0F);
      int block = 0;
      for (; block + kSumBlock <= width; block += kSumBlock) {
        MORTAR_UNROLL
        for (int pack = 0; pack < kSumPacks; ++pack) {
          auto chain = splat<Pack>(0.0F);
          MORTAR_UNROLL
          for (int link = 0; link < kSumChain; ++link) {
            const int column = block + link * kSumLanes + pack * kLanes<Pack>;
            chain = add(chain, values(At<Pack, Whole>{row, column, {}}));
          }
          total[pack] = total[pack] + chain;
        }
      }
      if (block < width) add_last_block(total, row, block, values, add);
      MORTAR_UNROLL
      for (int pack = 0; pack < kSumPacks; ++pack) {
        totals[2 * (row * kSumPacks + pack)] = total[pack].low;
        totals[2 * (row * kSumPacks + pack) + 1] = total[pack].high;
      }
    } while (++row < rows_);
    return fold_lanes<kSumLanes>(totals, 2 * kSumPacks * rows_,
                                 [](Float a, Float b) { return a + b; });
  }

 protected:
  struct Group {
    int row = 0;
    int index = 0;
    int column = 0;

    void advance(int size, int row_width) {
      *this = column + size < row_width ? Group{row, index + 1, column + size} : Group{row + 1};
    }
  };

  /// For each group of `size` columns: `scale_for(amax)`, then `emit_scale(row, group, stored)`,
  /// then `body(at, divisor)` at each of its places.
  template <bool kMayBeSmall, class Values, class ScaleFor, class EmitScale, class Body>
  void measure_groups(int size, const Values& values, const ScaleFor& scale_for,
                      const EmitScale& emit_scale, const Body& body) const {
    if constexpr (kMayBeSmall && kVectorLanes >= 8) {
      if ((size == kVectorLanes || size == 2 * kVectorLanes) && width % kLanes<Run> == 0) {
        return for_each_small_group(size, values, scale_for, emit_scale, body);
      }
    }
    Group measured;
    Group emitted;
    while (measured.row < rows_) {
      Float largest[kVectorLanes];
      largest[0] = 0.0F;
      int count = 0;
      for (; count < kVectorLanes && measured.row < rows_; ++count, measured.advance(size, width)) {
        Float amax = 0.0F;
        for_each_column(measured.row, measured.column, measured.column + size, [&](auto at) {
          auto magnitudes = from_bits(magnitude_bits(within(at.extent, values(at))));
          amax = kLarger(amax, largest_of(magnitudes));
        });
        largest[count] = amax;
      }
      auto scales = scale_for(fold_lanes<kVectorLanes>(largest, count, kLarger));
      alignas(64) float lanes[2][kVectorLanes];
      Broadcast stored(from_bits(scales.stored), lanes[0]);
      Broadcast divisors(scales.divisor, lanes[1]);
      for (int i = 0; i < count; ++i, emitted.advance(size, width)) {
        emit_scale(emitted.row, emitted.index, __builtin_bit_cast(uint32_t, stored.values[i]));
        const float divisor = divisors.values[i];
        for_each_column(emitted.row, emitted.column, emitted.column + size,
                        [&](auto at) { body(at, divisor); });
      }
    }
  }

  int rows_;

 private:
  /// Groups of one or two vectors, several to a Run. `body` gets a divisor for each lane.
  template <class Values, class ScaleFor, class EmitScale, class Body>
  void for_each_small_group(int size, const Values& values, const ScaleFor& scale_for,
                            const EmitScale& emit_scale, const Body& body) const {
    constexpr int kBatch = 8 * kVectorLanes;  // Enough groups to hide the latency of their scales.
    const int doubled = size > kVectorLanes ? 1 : 0;
    const int in_run = 4 >> doubled;
    const int groups = width / kVectorLanes >> doubled;
    for (int row = 0; row < rows_; ++row) {
      for (int first = 0; first < groups; first += kBatch) {
        const int count = groups - first < kBatch ? groups - first : kBatch;
        auto place = [&](int group) { return At<Run, Whole>{row, (first + group) * size, {}}; };
        alignas(64) float stored[kBatch];
        alignas(64) float divisors[kBatch];
        for (int done = 0; done < count; done += kVectorLanes) {
          Float largest[kVectorLanes];
          largest[0] = 0.0F;
          int filled = 0;
          for (; filled < kVectorLanes && done + filled < count; filled += in_run) {
            auto [low, high] = from_bits(magnitude_bits(values(place(done + filled))));
            Float* to = largest + filled;
            if (doubled) {
              to[0] = largest_of(low), to[1] = largest_of(high);
            } else {
              to[0] = low.low, to[1] = low.high, to[2] = high.low, to[3] = high.high;
            }
          }
          auto scales = scale_for(fold_lanes<kVectorLanes>(largest, filled, kLarger));
          store(from_bits(scales.stored), F32{}, reinterpret_cast<Byte*>(stored + done), Whole{});
          store(scales.divisor, F32{}, reinterpret_cast<Byte*>(divisors + done), Whole{});
        }
        for (int group = 0; group < count; group += in_run) {
          MORTAR_UNROLL
          for (int i = 0; i < 4; ++i) {
            if (i == 2 && doubled) break;
            emit_scale(row, first + group + i, __builtin_bit_cast(uint32_t, stored[group + i]));
          }
          const float* own = divisors + group;
          body(place(group),
               Pair<Pack>{{own[0], own[1 - doubled]}, {own[2 - doubled], own[in_run - 1]}});
        }
      }
    }
  }

  template <class Values, class Add>
  void add_last_block(Pack (&total)[kSumPacks], int row, int column, const Values& values,
                      const Add& add) const {
    Pack chains[kSumPacks];
    MORTAR_UNROLL
    for (Pack& chain : chains) chain = splat<Pack>(0.0F);
    auto add_link = [&](auto extent) {
      MORTAR_UNROLL
      for (int pack = 0; pack < kSumPacks; ++pack) {
        const int first = pack * kLanes<Pack>;
        At<Pack, decltype(extent)> at{row, column + first, extent.after(first)};
        chains[pack] = add(chains[pack], within(at.extent, values(at)));
      }
    };
    MORTAR_NO_UNROLL
    for (; column + kSumLanes <= width; column += kSumLanes) add_link(Whole{});
    if (column < width) add_link(First{width - column});
    MORTAR_UNROLL
    for (int pack = 0; pack < kSumPacks; ++pack) total[pack] = total[pack] + chains[pack];
  }
};

}  // namespace mortar::MORTAR_BACKEND
