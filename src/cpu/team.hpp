// One thread's walk over its share of a grid: token by token, tile by tile.
#pragma once

#include <cstdint>

#include "cpu/task.hpp"
#include "cpu/tile.hpp"
#include "plan/lookup.hpp"

namespace mortar::MORTAR_BACKEND {

/// How many rows of this width a tile may have.
inline int most_rows(int width) {
  int most = kVectorLanes;
  while (most > 1 && most * width > cpu::kTileElements) most /= 2;
  return most;
}

/// One token's rows from `begin` up to `end`, counted through all parts.
struct HeadsOfToken : Arena {
  const Grid& grid;
  const cpu::Task& task;
  int64_t batch;
  int64_t index;
  int64_t begin;
  int64_t end;
  TokenIndices found;
  CacheRow upcoming;

  [[nodiscard]] const TokenIndices& indices(int /*row*/ = 0) const { return found; }
  [[nodiscard]] int64_t number(int /*row*/) const { return index; }

  template <class Values>
  Held hold_columns(int width, const Values& values) {
    return {hold_rows(1, width, values).first, 0};
  }

  template <class Body>
  void for_each_tile(const Body& body) const {
    int64_t part_begin = 0;
    MORTAR_NO_UNROLL
    for (int part = 0; part_begin < end; part_begin += grid.parts[part++].rows) {
      auto [rows, width] = grid.parts[part];
      const int64_t last = smaller(end - part_begin, rows);
      const int64_t most = most_rows(width);
      for (int64_t row = begin > part_begin ? begin - part_begin : 0; row < last; row += most) {
        CpuTile<Span::heads> tile({batch, index, row, part, width}, smaller(last - row, most),
                                  {found.slot, nullptr, upcoming}, *this, task);
        body(tile);
      }
    }
  }
};

/// `count` tokens that follow each other, and that all have slots.
template <Span kSpan>
struct TokenRun : Arena {
  const Grid& grid;
  const cpu::Task& task;
  static constexpr int64_t batch = 0;  // NOLINT(readability-identifier-naming)
  int64_t index;
  int count;
  TileSlots slots;

  [[nodiscard]] const TokenIndices& indices(int row) const { return slots.each[row]; }
  [[nodiscard]] int64_t number(int row) const { return index + row; }

  template <class Values>
  Held hold_columns(int width, const Values& values) {
    return hold_rows(count, width, values);
  }

  template <class Body>
  void for_each_tile(const Body& body) const {
    MORTAR_NO_UNROLL
    for (int part = 0; part < kMaxParts; ++part) {
      for (int64_t head = 0; head < grid.parts[part].rows; ++head) {
        CpuTile<kSpan> tile({0, index, head, part, grid.parts[part].width}, count, slots, *this,
                            task);
        body(tile);
      }
    }
  }
};

template <Span kSpan>
class CpuTeam : public Arena {
 public:
  CpuTeam(const Grid& grid, const cpu::Task& task) : Arena(task), grid_(grid), task_(task) {}

  /// Indices were checked before the launch, so nothing is reported.
  template <class LookUp, class Body>
  void for_each_token(const LookUp& look_up, const Body& body) const {
    if constexpr (kSpan == Span::heads) {
      walk_heads(look_up, body);
    } else {
      walk_runs(look_up, body);
    }
  }

  template <class Body>
  void for_each_tile(const Body& body) const {
    for_each_token(NoIndices{}, [&](const auto& token) { token.for_each_tile(body); });
  }

  /// A little work that belongs to no row. The first thread does it all.
  template <class Body>
  void for_each_index(int64_t count, const Body& body) const {
    if (task_.begin != 0) return;
    for (int64_t index = 0; index < count; ++index) body(index);
  }

 private:
  template <class LookUp>
  [[nodiscard]] bool writes_far(const LookUp& look_up) const {
    if constexpr (requires { look_up.slots; })
      return look_up.slots.cache_bytes > task_.cached_bytes;
    return false;
  }

  template <class LookUp>
  [[nodiscard]] CacheRow upcoming_slot(const LookUp& look_up, int64_t token) const {
    constexpr int kTokensAhead = 2;
    if constexpr (requires { look_up.slots; }) {
      if (writes_far(look_up))
        return SlotsAlone{look_up.slots}(0, token + kTokensAhead, DoNothing{}).slot;
    }
    return {};
  }

  template <class LookUp>
  [[nodiscard]] static int64_t visited(const LookUp& look_up, int64_t turn) {
    if constexpr (requires { look_up.order; }) {
      if (look_up.order != nullptr) return look_up.order[turn];
    }
    return turn;
  }

  template <class LookUp, class Body>
  void walk_heads(const LookUp& look_up, const Body& body) const {
    const int64_t rows = grid_.rows_per_token();
    int64_t first = 0;
    int64_t batch = 0;
    int64_t index = 0;
    if (task_.begin > 0) {  // Small calls are spared the divisions.
      first = task_.begin / rows;
      batch = first / grid_.tokens;
      index = first % grid_.tokens;
    }
    for (int64_t begin = first * rows; begin < task_.end; begin += rows) {
      const int64_t number = visited(look_up, index);
      TokenIndices found = look_up(batch, number, DoNothing{});
      const int64_t end = smaller(smaller(rows, task_.end - begin), found.valid_rows);
      HeadsOfToken token{*this, grid_,  task_,
                         batch, number, task_.begin - begin,
                         end,   found,  upcoming_slot(look_up, index)};
      body(token);
      if (++index == grid_.tokens) ++batch, index = 0;
    }
  }

  /// A token belongs to the task that has its first row.
  template <class LookUp, class Body>
  void walk_runs(const LookUp& look_up, const Body& body) const {
    const int64_t rows = grid_.rows_per_token();
    auto token_from = [&](int64_t row) { return row == 0 ? 0 : (row + rows - 1) / rows; };
    const int64_t end = task_.end == grid_.rows() ? grid_.tokens : token_from(task_.end);
    const int64_t most = most_rows(grid_.widest());
    for (int64_t index = token_from(task_.begin); index < end;) {
      TileSlots slots{.far = writes_far(look_up)};
      int64_t count = 0;
      int64_t passed_over = 0;
      if constexpr (kSpan == Span::block) {
        const TokenIndices found = look_up(0, index, DoNothing{});
        slots.first = found.slot;
        (found.slot ? count : passed_over) = smaller(found.run, end - index);
        visit_run(index, count, slots, body);
      } else {
        union Uninitialized {
          Uninitialized() {}  // NOLINT(modernize-use-equals-default)
          TokenIndices each[kVectorLanes];
        } found;
        for (; count < smaller(most, end - index); ++count) {
          found.each[count] = look_up(0, index + count, DoNothing{});
          if (!found.each[count].slot) break;
        }
        passed_over = count == 0 ? 1 : 0;
        slots.each = found.each;
        visit_run(index, count, slots, body);
      }
      index += count + passed_over;
    }
  }

  template <class Body>
  void visit_run(int64_t index, int count, const TileSlots& slots, const Body& body) const {
    TokenRun<kSpan> run{*this, grid_, task_, index, count, slots};
    if (count > 0) body(run);
  }

  const Grid& grid_;
  const cpu::Task& task_;
};

}  // namespace mortar::MORTAR_BACKEND
