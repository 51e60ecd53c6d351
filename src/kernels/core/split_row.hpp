// One long row, in chunks, for kernels that search it. Its reductions are of integers and have no
// order, so that any number of threads or blocks gives the same result.
//
// A kernel is written as if one team had the whole row. To share the row among several, the back
// end runs it once for each step. In run number s, the first s reductions return what earlier runs
// left in the workspace; the next is done for the team's own slice, and then the team stops. In the
// last run, the first slice's team does alone whatever remains.
#pragma once

#include <cstdint>

#include "kernels/core/rows.hpp"
#include "plan/split.hpp"

namespace mortar::MORTAR_BACKEND {

enum class Combine { sum, largest };

MORTAR_FN Totals combined(Combine how, Totals a, Totals b) {
  if (how == Combine::sum) return {a.first + b.first, a.second + b.second};
  return {larger(a.first, b.first), larger(a.second, b.second)};
}

/// The columns that one thread takes at a time. The last chunk may end a little past the row.
struct Chunk {
  int number;
  int begin;
  int end;
};

/// f32 values in a team's own memory, for the row's columns from `begin`.
template <class Type>
struct LocalRow {
  Byte* memory;
  int begin;

  [[nodiscard]] MORTAR_FN Byte* address(int column) const { return memory + 4 * (column - begin); }
  [[nodiscard]] MORTAR_FN float& at_column(int column) const {
    return *reinterpret_cast<float*>(address(column));
  }

  template <class At>
  MORTAR_FN auto operator()(At at) const {
    return load<typename At::Floats>(Type{}, address(at.column), Whole{});
  }
  template <class At>
  MORTAR_FN void put(At at, typename At::Floats values) const {
    store(values, Type{}, address(at.column), Whole{});
  }
};

struct ChunkRange {
  int first = 0;
  int end = 0;
};

template <class Type>
MORTAR_FN TileRows<Type> row_of(Type type, const Rows& tensor, int64_t row) {
  return {type, {tensor ? tensor.data + row * tensor.token_stride : nullptr}};
}

MORTAR_FN TileRows<AnyFloat> row_of(const Rows& tensor, int64_t row) {
  return row_of(AnyFloat{tensor.dtype}, tensor, row);
}

/// Stores one element of a row of `tensor`, if that is present.
template <class Number>
MORTAR_FN void put_number(const Rows& tensor, int64_t row, Number value, int column = 0) {
  if (tensor) reinterpret_cast<Number*>(tensor.data + row * tensor.token_stride)[column] = value;
}

/// `Workers` is the team's threads: see the concept in concepts.hpp.
template <class Workers>
class SplitRow : public Workers {
 public:
  using Step = typename Workers::Step;
  static constexpr int kChunk = Workers::kChunk;
  static_assert(kChunk >= kLeastChunk && kMostChunk % kChunk == 0);

  int64_t index;
  int width;

  MORTAR_FN SplitRow(const Workers& workers, const Grid& grid, int64_t row, const Split& split,
                     int slice, Byte* workspace)
      : Workers(workers),
        index(row),
        width(grid.parts[0].width),
        split_(split),
        slice_(slice),
        workspace_(workspace) {}

  [[nodiscard]] MORTAR_FN int chunks() const { return (width + kChunk - 1) / kChunk; }
  [[nodiscard]] MORTAR_FN Chunk chunk(int number) const {
    const int padded = (width + kLanes<Step> - 1) / kLanes<Step> * kLanes<Step>;
    return {number, number * kChunk, smaller((number + 1) * kChunk, padded)};
  }

  /// Whether a later run will go on from here. Until then nothing is done, and results are `start`.
  [[nodiscard]] MORTAR_FN bool stopped() const { return stopped_; }

  /// Memory that lasts through the steps. What one step writes, every team sees in the next.
  [[nodiscard]] MORTAR_FN Byte* notes() const { return workspace_ + kPartialBytes; }

  /// Those that this team will visit in the next reduction.
  [[nodiscard]] MORTAR_FN ChunkRange coming_chunks() const {
    if (stopped_ || next_ < split_.step) return {};
    if (split_.step < split_.last_step) return own_chunks();
    return {0, slice_ == 0 ? chunks() : 0};
  }

  /// A step. `body(chunk, totals)` adds each chunk to a thread's totals, which begin as `start`.
  template <class Body>
  MORTAR_FN Totals reduce(Combine how, Totals start, const Body& body) {
    return step(how, start, [&](ChunkRange range) {
      Totals totals = start;
      for_each_chunk(range, [&](Chunk each) { body(each, totals); });
      return this->combine(how, totals);
    });
  }

  /// A step in which one team works on the whole row. `find()` gives a number from `start` up.
  template <class Find>
  MORTAR_FN uint64_t once(uint64_t start, const Find& find) {
    auto work = [&](ChunkRange /*range*/) { return Totals{slice_ == 0 ? find() : 0}; };
    return step(Combine::largest, {start}, work).first;
  }

  /// A kernel's last step, if it writes every chunk.
  template <class Body>
  MORTAR_FN void write(const Body& body) const {
    if (stopped_ || next_ < split_.step) return;
    for_each_chunk(next_ == split_.step ? own_chunks() : ChunkRange{0, chunks()}, body);
  }

  /// A kernel's last step, if one team does it.
  template <class Body>
  MORTAR_FN void finish(const Body& body) const {
    if (!stopped_ && next_ >= split_.step && slice_ == 0) body();
  }

  template <class Body>
  MORTAR_FN void for_each_index(int64_t count, const Body& body) const {
    for (int64_t i = this->lane(); i < count; i += this->size()) body(i);
  }

  template <class Body>
  MORTAR_FN void for_each_chunk(ChunkRange range, const Body& body) const {
    MORTAR_NO_UNROLL
    for (int i = range.first + this->lane(); i < range.end; i += this->size()) body(chunk(i));
  }

  /// Numbers what is found in the row, by column. `find(chunk, found)` calls `found(write)` for
  /// each thing, and `write(number)` is called once for it. Threads take runs of chunks, and count
  /// first.
  template <class Find>
  MORTAR_FN void in_order(const Find& find) const {
    using Count [[gnu::may_alias]] = int;
    auto* counts = reinterpret_cast<Count*>(this->memory());
    const int own = this->lane();
    auto visit = [&](const auto& found) {
      const int end = int64_t{chunks()} * (own + 1) / this->size();
      for (int i = int64_t{chunks()} * own / this->size(); i < end; ++i) find(chunk(i), found);
    };
    int count = 0;
    if (own + 1 < this->size()) visit([&](const auto& /*write*/) { ++count; });
    this->synchronize();
    counts[own] = count;
    this->synchronize();
    int number = 0;
    for (int before = 0; before < own; ++before) number += counts[before];
    visit([&](const auto& write) { write(number++); });
  }

  /// Shares out the steps that cover `columns`, for rows too short for chunks. A thread gets the
  /// same ones every time.
  template <class Body>
  MORTAR_FN void for_each_own_step(int columns, const Body& body) const {
    MORTAR_NO_UNROLL
    for (int column = this->lane() * kLanes<Step>; column < columns;
         column += this->size() * kLanes<Step>) {
      body(At<Step, Whole>{0, column, {}});
    }
  }

  /// A step of one of the call's tensors, with zeros past the row's end.
  MORTAR_FN Step read(const TileRows<AnyFloat>& tensor, At<Step, Whole> at) const {
    if (is_whole({0, 0, at.column + kLanes<Step>})) return tensor(at);
    return tensor(At<Step, First>{0, at.column, {width - at.column}});
  }

  /// For memory that goes on to the chunk's end.
  template <class Body>
  MORTAR_FN static void for_each_step(Chunk chunk, const Body& body) {
    MORTAR_NO_UNROLL
    for (int column = chunk.begin; column < chunk.end; column += kLanes<Step>) {
      body(At<Step, Whole>{0, column, {}});
    }
  }

  /// Whether for_each_step() may touch this chunk of the call's tensors.
  [[nodiscard]] MORTAR_FN bool is_whole(Chunk chunk) const {
    return this->aligned() && chunk.end <= width;
  }

  /// For the call's tensors.
  template <class Body>
  MORTAR_FN void for_each_place(Chunk chunk, const Body& body) const {
    for_each_step(chunk, [&](auto at) {
      if (is_whole({0, 0, at.column + kLanes<Step>})) return body(at);
      body(At<Step, First>{0, at.column, {width - at.column}});
    });
  }

 private:
  [[nodiscard]] MORTAR_FN ChunkRange own_chunks() const {
    return {chunks() * slice_ / split_.slices, chunks() * (slice_ + 1) / split_.slices};
  }

  template <class Work>
  MORTAR_FN Totals step(Combine how, Totals start, const Work& work) {
    const bool shared = split_.step < split_.last_step;
    const bool done = next_ < split_.step;
    stopped_ = stopped_ || (!done && !shared && slice_ != 0);
    if (stopped_) return start;
    auto partials = [&] { return reinterpret_cast<Totals*>(workspace_) + next_ * split_.slices; };
    Totals totals;
    if (done) {
      for_each_index(split_.slices,
                     [&](int64_t slice) { totals = combined(how, totals, partials()[slice]); });
      totals = this->combine(how, totals);
    } else {
      totals = work(coming_chunks());
      if (shared && this->lane() == 0) partials()[slice_] = totals;
      stopped_ = shared;
    }
    ++next_;
    return stopped_ ? start : totals;
  }

  Split split_;
  int slice_;
  Byte* workspace_;
  int next_ = 0;
  bool stopped_ = false;
};

}  // namespace mortar::MORTAR_BACKEND
