// A few rows that one thread works on together: where they lie, the loops over them, and what
// those loops prefetch.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/reductions.hpp"
#include "plan/lookup.hpp"

namespace mortar::MORTAR_BACKEND {

/// Where rows start that lie anywhere.
struct Listed {
  Byte* const* starts;

  explicit operator bool() const { return true; }
  Byte* operator()(int row) const { return starts[row]; }
};

/// The rows of an input that the next tile will read.
struct Upcoming {
  Strided start;
  int element_size = 0;  ///< 0 for none.

  template <class At>
  void prefetch_at(At at) const {
    const Byte* from = start(at.row) + int64_t{at.column} * element_size;
    const int bytes = kLanes<typename At::Floats> * element_size;
    for (int line = 0; line < bytes; line += kCacheLine) prefetch(from + line);
  }
};

/// The slots of a tile's tokens.
struct TileSlots {
  CacheRow first;
  const TokenIndices* each = nullptr;  ///< For Span::tokens.
  CacheRow upcoming;                   ///< That of a token soon to come, if it is worth a prefetch.
  bool far = false;                    ///< The cache is too large for the core's own.
};

template <Span kSpan>
class CpuTile : public Reductions, Arena {
 public:
  CpuTile(const Place& place, int rows, const TileSlots& slots, const Arena& arena,
          const cpu::Task& task)
      : Reductions(place, rows), Arena(arena), slots_(slots), task_(task) {}

  [[nodiscard]] int64_t head(int row) const { return first_row + (kSpan == Span::heads ? row : 0); }
  [[nodiscard]] bool has_slot() const { return kSpan != Span::heads || slots_.first; }

  template <class Type>
  TileRows<Type> rows(Type type, const Rows& tensor) const {
    if (!tensor) return {type};
    const Strided start{tensor.data + tensor.offset(batch, token, first_row), stride_of(tensor)};
    const bool by_token = kSpan == Span::heads && task_.tokens_ahead > 0;
    const int64_t ahead =
        by_token ? task_.tokens_ahead * tensor.token_stride : rows_ * start.stride;
    return {type, start, task_.prefetch ? ahead : 0, streams(tensor)};
  }

  /// `tile_gap` bytes lie after every 16 rows of a block.
  template <class Type>
  auto slot_rows(Type type, const Rows& cache, int64_t tile_gap = 0) {
    auto start_of = [&](CacheRow slot) {
      return cache.data + cache.offset(slot.block, slot.row, first_row) +
             (slot.row >> 4) * tile_gap;
    };
    if constexpr (kSpan == Span::tokens) {
      using Address [[gnu::may_alias]] = Byte*;
      auto* starts = reinterpret_cast<Address*>(take(1, 2 * kVectorLanes).first);
      for (int row = 0; row < rows_; ++row) starts[row] = start_of(slots_.each[row].slot);
      return TileRows<Type, Listed>{type, {starts}, 0, streams(cache)};
    } else {
      if (!cache || !has_slot()) return TileRows<Type>{type};
      return TileRows<Type>{type, {start_of(slots_.first), stride_of(cache)}, 0, streams(cache)};
    }
  }

  /// Also asks for slots that are still to be written, which no processor could guess.
  template <class Type>
  auto slot_rows_to_write(Type type, const Rows& cache, int64_t tile_gap = 0) {
    auto found = slot_rows(type, cache, tile_gap);
    const bool listed = kSpan == Span::tokens;
    if (!(listed ? slots_.far : slots_.upcoming && cache) || streams(cache) || tile_gap != 0)
      return found;
    const int bytes = width * size_of(cache.dtype);
    for (int row = 0; row < rows_; ++row) {
      const Byte* first =
          listed ? found.start(row)
                 : cache.data + cache.offset(slots_.upcoming.block, slots_.upcoming.row, head(row));
      for (int line = 0; line < bytes; line += kCacheLine) prefetch(first + line);
    }
    return found;
  }

  /// Loading again from the first-level cache costs less than keeping a copy. The next tile's rows
  /// are prefetched by the loops that store, so that memory is read and written at the same time.
  template <class Input>
  Input read(const Input& input) {
    older_ = newer_;
    newer_ = {{input.start.first + input.ahead, input.start.stride}, size_in_bytes(input.type)};
    return input;
  }

  template <class Input>
  Input read_anywhere(const Input& input, int /*columns*/ = 0) {
    return read(input);
  }

  template <class Values>
  Held hold(const Values& values) {
    Held held = take(rows_, width);
    first_pass([&](auto at) { store(values(at), F32{}, held.address(at), Whole{}); });
    return held;
  }

  static Held hold(const Held& held) { return held; }

  template <class Fill>
  Held collect(const Fill& fill) {
    Held held = take(rows_, width);
    fill(held);
    older_ = newer_ = {};
    return held;
  }

  /// Writes `values` to `out`, and calls `then(h, pending)`. h gives them again, as they were
  /// written if `as_written`. Nothing is left pending here.
  template <class Values, class Type, class Then>
  void write_and_hold(const Values& values, TileRows<Type> out, bool as_written, const Then& then) {
    if (std::is_same_v<Type, F32> || as_written) {
      out.stream = false;
      first_pass([&](auto at) { out.put(at, values(at)); });
      return then(out, DoNothing{});
    }
    if constexpr (!std::is_same_v<Type, F32>) {
      Held held = hold([=](auto at) {
        auto value = values(at);
        out.put(at, value);
        return value;
      });
      then(held, DoNothing{});
    }
  }

  Broadcast broadcast(Float for_each_row) { return {for_each_row, take(1, 1).first}; }

  template <class Body>
  void for_each(const Body& body) const {
    visit_rows(prefetching(body));
  }

  /// For the short ranges of a head. Rows are the inner loop, since it is the longer.
  template <class Body>
  void for_each_between(int begin, int end, const Body& body) const {
    auto visit = prefetching(body);
    for_each_column(0, begin, end, [&](auto at) {
      for (; at.row < rows_; ++at.row) visit(at);
    });
  }

  /// For a body that also works `distance` columns further on.
  template <class Body>
  void for_each_pair(int begin, int distance, const Body& body) const {
    for_each_between(begin, begin + distance, [&]<class V, class Extent>(At<V, Extent> at) {
      newer_.prefetch_at(at.moved(distance));
      if constexpr (kVectorLanes == 8 && std::is_same_v<V, Run>) {
        body(at.low());  // AVX2 has too few registers for two Runs.
        body(at.high());
      } else {
        body(at);
      }
    });
  }

  template <bool kMayBeSmall, class Values, class ScaleFor, class EmitScale, class Body>
  void for_each_group(int size, const Values& values, const ScaleFor& scale_for,
                      const EmitScale& emit_scale, const Body& body) const {
    measure_groups<kMayBeSmall>(size, values, scale_for, emit_scale, prefetching(body));
  }

  /// `body(at, scale_of(row, group))` at every place.
  template <class ScaleOf, class Body>
  void for_each_in_groups(int size, const ScaleOf& scale_of, const Body& body) const {
    auto visit = prefetching(body);
    for (Group group; group.row < rows_; group.advance(size, width)) {
      Float scale = scale_of(group.row, group.index);
      for_each_column(group.row, group.column, group.column + size,
                      [&](auto at) { visit(at, scale); });
    }
  }

  template <class Body>
  void for_each_row(const Body& body) const {
    for (int row = 0; row < rows_; ++row) body(row);
  }

  /// Moves bytes, with rows that touch as one.
  template <class Type>
  void copy(const TileRows<Type>& from, const TileRows<Type>& to) const {
    int64_t bytes = int64_t{width} * size_in_bytes(from.type);
    int rows = rows_;
    if (from.start.stride == bytes && to.start.stride == bytes) bytes *= rows, rows = 1;
    for (int row = 0; row < rows; ++row) {
      copy_bytes(to.start(row), from.start(row), bytes, from.ahead, to.stream);
    }
  }

  /// The lanes that exchange() can reach at every place of a row whose width is a power of two.
  [[nodiscard]] int lanes_at_once() const {
    if (width >= kLanes<Run>) return kLanes<Run>;
    return kHalfRuns || width < kLanes<Tail> ? width : kLanes<Tail>;
  }
  static void synchronize() {}

 private:
  [[nodiscard]] bool streams(const Rows& tensor) const { return task_.stream && tensor.streamable; }
  static int64_t stride_of(const Rows& tensor) {
    return kSpan == Span::heads ? tensor.row_stride : tensor.token_stride;
  }

  template <class Body>
  auto prefetching(const Body& body) const {
    return [&body, older = older_, newer = newer_](auto at, auto... rest) {
      older.prefetch_at(at);
      newer.prefetch_at(at);
      body(at, rest...);
    };
  }

  /// A pass that others follow. Of two inputs it prefetches one, which spreads the traffic.
  template <class Body>
  void first_pass(const Body& body) {
    visit_rows([&body, older = older_](auto at) {
      older.prefetch_at(at);
      body(at);
    });
    older_ = {};
  }

  template <class Body>
  void visit_rows(const Body& body) const {
    const int whole = width / kLanes<Run> * kLanes<Run>;
    for (int row = 0; row < rows_; ++row) {
      for (int column = 0; column < whole; column += kLanes<Run>)
        body(At<Run, Whole>{row, column, {}});
    }
    finish_row(0, whole, width, [&](auto at) {
      for (; at.row < rows_; ++at.row) body(at);
    });
  }

  TileSlots slots_;
  Upcoming older_;
  Upcoming newer_;
  const cpu::Task& task_;
};

}  // namespace mortar::MORTAR_BACKEND
