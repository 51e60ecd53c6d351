// One row, or a segment of it, in the hands of a team. Each quad of threads takes kPacks runs of 32
// neighbouring columns, which for kSumChain packs is one block of the summation tree.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/division.hpp"
#include "gpu/members.hpp"
#include "plan/lookup.hpp"

namespace mortar::gpu {

/// A place of the thread's own, which is one of the packs that it can hold. Moving it gives a plain
/// At.
template <class Extent>
struct OwnAt : At<Pack, Extent> {
  int pack;
};

/// A row in the registers of the threads that read it.
template <int kPacks>
struct Held {
  Pack packs[kPacks];

  MORTAR_FN Pack operator()(OwnAt<Whole> at) const { return packs[at.pack]; }
  /// Other places are in other threads. Use read_anywhere() or collect() for those.
  Pack operator()(At<Pack, Whole> at) const = delete;
};

struct Broadcast {
  Float value;

  template <class At>
  MORTAR_FN Float operator()(At /*at*/) const {
    return value;
  }
};

/// The tuned tile makes aligned, whole accesses and covers its columns at once. The general one
/// goes element by element, loops over a row of any width, and computes again what it cannot hold.
template <int kPacks, bool kTuned>
class GpuTile : public Place {
  using Here = OwnAt<std::conditional_t<kTuned, Whole, First>>;

 public:
  static constexpr bool kIsTuned = kTuned;

  /// Unless the row is `cut`, its only segment is all of it.
  MORTAR_FN GpuTile(const Place& place, CacheRow slot, const Members& team, int segment, bool cut,
                    float* scratch)
      : Place(place), slot_(slot), team_(team), scratch_(scratch), begin_(segment * span()) {
    end_ = !cut || width - begin_ < span() ? width : begin_ + span();
  }

  [[nodiscard]] MORTAR_FN int64_t head(int /*row*/) const { return first_row; }
  [[nodiscard]] MORTAR_FN bool has_slot() const { return static_cast<bool>(slot_); }

  template <class Type>
  MORTAR_FN TileRows<Type> rows(Type type, const Rows& tensor) const {
    if (!tensor) return {type};
    return {type, {tensor.data + tensor.offset(batch, token, first_row)}};
  }

  template <class Type>
  MORTAR_FN TileRows<Type> slot_rows(Type type, const Rows& cache, int64_t tile_gap = 0) const {
    if (!cache || !slot_) return {type};
    return {type,
            {cache.data + cache.offset(slot_.block, slot_.row, first_row) +
             (slot_.row >> 4) * tile_gap}};
  }

  template <class Type>
  MORTAR_FN TileRows<Type> slot_rows_to_write(Type type, const Rows& cache,
                                              int64_t tile_gap = 0) const {
    return slot_rows(type, cache, tile_gap);
  }

  /// Loads all of a thread's packs at once.
  template <class Input>
  MORTAR_FN auto read(const Input& input) const {
    return hold(input);
  }

  /// Starts the row's first `columns` on their way from memory.
  template <class Input>
  MORTAR_FN Input read_anywhere(const Input& input, int columns = INT32_MAX) const {
    if constexpr (kTuned) {
      for_every_pack(begin_, [&](Here at, bool /*inside*/) {
        if (columns == INT32_MAX || at.column < columns) prefetch_global(input.address(at));
      });
    }
    return input;
  }

  template <class Values>
  MORTAR_FN auto hold(const Values& values) const {
    if constexpr (kTuned) {
      Held<kPacks> held;
      for_every_pack(begin_, [&](Here at, bool /*inside*/) { held.packs[at.pack] = values(at); });
      return held;
    } else {
      return values;
    }
  }

  template <class Fill>
  MORTAR_FN TileRows<SharedF32> collect(const Fill& fill) const {
    const TileRows<SharedF32> row{{}, {reinterpret_cast<Byte*>(scratch_)}};
    synchronize();  // The team may still be reading its last row there.
    fill(row);
    synchronize();
    return row;
  }

  /// The store waits for each place's last use, since a general tile reads its inputs again.
  template <class Values, class Type, class Then>
  MORTAR_FN void write_and_hold(const Values& values, TileRows<Type> out, bool as_written,
                                const Then& then) const {
    auto held = hold([=](auto at) {
      auto value = values(at);
      if (as_written) value = round_to(out.type, value);
      return value;
    });
    then(held, [=](auto at) { out.put(at, held(at)); });
  }

  MORTAR_FN static Broadcast broadcast(Float value) { return {value}; }
  [[nodiscard]] MORTAR_FN int lanes_at_once() const { return smaller(width, kPackLanes); }
  MORTAR_FN void synchronize() const { team_.barrier(); }

  template <class Body>
  MORTAR_FN void for_each(const Body& body) const {
    if constexpr (kTuned) {
      for_each_pack(begin_, body);
    } else {
      stride_over(begin_ + team_.lane * kPackLanes, end_, team_.size, body);
    }
  }

  template <class Body>
  MORTAR_FN void for_each_between(int begin, int end, const Body& body) const {
    stride_over(begin + team_.lane * kPackLanes, end, team_.size,
                [&](Here at) { body(at.moved(0)); });
  }

  template <class Body>
  MORTAR_FN void for_each_pair(int begin, int distance, const Body& body) const {
    for_each_between(begin, begin + distance, body);
  }

  template <class Body>
  MORTAR_FN void for_each_row(const Body& body) const {
    if (team_.lane == 0 && begin_ == 0) body(0);
  }

  template <class Type>
  MORTAR_FN void copy(const TileRows<Type>& from, const TileRows<Type>& to) const {
    const auto move_as = [&](auto exact) {
      auto values = read(from.as(exact));
      for_each([&](auto at) { to.as(exact).put(at, values(at)); });
    };
    const int size = size_in_bytes(from.type);
    size == 4 ? move_as(F32{}) : size == 2 ? move_as(Top16{}) : move_as(Low8{});
  }

  template <class Values, class Add>
  MORTAR_FN Float sum(const Values& values, const Add& add) const {
    static_assert(kPacks == kSumChain);
    Pack totals;
    int begin = 0;
    do {
      auto chains = splat<Pack>(0.0F);
      if constexpr (kTuned) {
        for_every_pack(0, [&](Here at, bool inside) {
          const Pack value = values(at);
          if (inside) chains = add(chains, value);
        });
      } else {
        for_each_pack(begin, [&](Here at) { chains = add(chains, within(at.extent, values(at))); });
      }
      const int columns = width - begin < span() ? width - begin : span();
      totals = team_.add_blocks(chains, (columns + kSumBlock - 1) / kSumBlock, begin == 0);
      begin += span();
    } while (!kTuned && begin < width);
    return team_.fold_accumulators(totals);
  }

  template <bool kMayBeSmall, class Values, class ScaleFor, class EmitScale, class Body>
  MORTAR_FN void for_each_group(int size, const Values& values, const ScaleFor& scale_for,
                                const EmitScale& emit_scale, const Body& body) const {
    const auto amax_at = [&](Here at) {
      return greatest(magnitude_bits(within(at.extent, values(at))));
    };
    if constexpr (kTuned) {
      Word amax[kPacks];
      for_every_pack(
          begin_, [&](Here at, bool inside) { amax[at.pack] = select(inside, amax_at(at), 0U); });
      share_in_groups(size, amax);
      decltype(scale_for(0.0F)) scale{};
      for_each([&](Here at) {
        const bool new_group = at.pack == 0 || (size < kSumBlock && size != width);
        if (new_group) {
          scale = scale_for(from_bits(amax[at.pack]));
          const int group = group_of(at.column, size);
          if (group * size == at.column) emit_scale(0, group, scale.stored);
        }
        body(at, scale.divisor);
      });
    } else {
      // The team shares a large group; each thread takes small ones of its own.
      const bool together = size > kSumBlock;
      const int threads = together ? team_.size : 1;
      const int own = together ? team_.lane : 0;
      for (int group = begin_ / size + team_.lane - own; group < end_ / size;
           group += team_.size / threads) {
        const int first = group * size + own * kPackLanes;
        Word amax = 0;
        stride_over(first, (group + 1) * size, threads,
                    [&](Here at) { amax = max(amax, amax_at(at)); });
        if (together)
          amax = team_.largest_of_quads(largest_in_quad(kSumLanes, amax), 0, team_.size);
        const auto scale = scale_for(from_bits(amax));
        if (own == 0) emit_scale(0, group, scale.stored);
        stride_over(first, (group + 1) * size, threads, [&](Here at) { body(at, scale.divisor); });
      }
    }
  }

  template <class ScaleOf, class Body>
  MORTAR_FN void for_each_in_groups(int size, const ScaleOf& scale_of, const Body& body) const {
    for_each([&](Here at) {
      if constexpr (kTuned) {
        body(at, scale_of(0, group_of(at.column, size)));
      } else {  // A pack may straddle groups.
        const int end = at.column + count_of<Pack>(at.extent);
        for (int column = at.column; column < end;) {
          const int group = column / size;
          const int next = (group + 1) * size < end ? (group + 1) * size : end;
          body(place(column, next, 0), scale_of(0, group));
          column = next;
        }
      }
    });
  }

 private:
  [[nodiscard]] MORTAR_FN int span() const { return team_.size * kPacks * kPackLanes; }

  MORTAR_FN static Here place(int column, [[maybe_unused]] int end, int pack) {
    if constexpr (kTuned) {
      return {{0, column, {}}, pack};
    } else {
      return {{0, column, {end - column}}, pack};
    }
  }

  template <class Body>
  MORTAR_FN static void stride_over(int first, int end, int threads, const Body& body) {
    MORTAR_NO_UNROLL
    for (int column = first; column < end; column += threads * kPackLanes)
      body(place(column, end, 0));
  }

  [[nodiscard]] MORTAR_FN int group_of(Word column, Word size) const {
    if ((size & (size - 1)) == 0) return column >> __builtin_popcount(size - 1);
    return size == Word(width) ? 0 : column / size;
  }

  [[nodiscard]] MORTAR_FN int first_column(int begin) const {
    const auto lane = static_cast<uint32_t>(team_.lane);
    return begin + lane / kQuad * kPacks * kSumLanes + lane % kQuad * kPackLanes;
  }

  /// Calls `body(at, inside)` with no branch, so that every pack's loads are in flight together. A
  /// pack past the end of the row repeats its last one, and must only be read.
  template <class Body>
  MORTAR_FN void for_every_pack(int begin, const Body& body) const {
    MORTAR_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      const int column = first_column(begin) + pack * kSumLanes;
      body(place(min(Word(column), Word(width - kPackLanes)), width, pack), column < width);
    }
  }

  template <class Body>
  MORTAR_FN void for_each_pack(int begin, const Body& body) const {
    const int first = first_column(begin);
    const auto visit = [&](int pack) {
      const int column = first + pack * kSumLanes;
      if (column < width) body(place(column, width, pack));
    };
    if constexpr (kTuned) {
      MORTAR_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) visit(pack);
    } else {
      MORTAR_NO_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) visit(pack);
    }
  }

  /// Among the threads of this quad whose packs are in the same run of `columns`.
  [[nodiscard]] MORTAR_FN Word largest_in_quad(int columns, Word value) const {
    // Shuffles with no branch between them share one check that the threads are together.
    value = max(value, select(columns > kPackLanes, team_.from_neighbour(value, 1), 0U));
    value = max(value, select(columns > 2 * kPackLanes, team_.from_neighbour(value, 2), 0U));
    return value;
  }

  /// Turns each pack's largest magnitude into its group's.
  MORTAR_FN void share_in_groups(int size, Word (&amax)[kPacks]) const {
    static_assert(kPacks == 4);
    if (size >= kSumBlock || size == width) {
      const int quads = (size + kSumBlock - 1) / kSumBlock;
      amax[0] = largest_in_quad(size, max(max(amax[0], amax[1]), max(amax[2], amax[3])));
      if (quads > 1)
        amax[0] = team_.largest_of_quads(amax[0], team_.lane / kQuad / quads * quads, quads);
      return;
    }
    if (size > kSumLanes) {
      amax[0] = amax[1] = max(amax[0], amax[1]);
      amax[2] = amax[3] = max(amax[2], amax[3]);
    }
    MORTAR_UNROLL
    for (Word& value : amax) value = largest_in_quad(size, value);
  }

  CacheRow slot_;
  Members team_;
  float* scratch_;
  int begin_;
  int end_;
};

}  // namespace mortar::gpu
