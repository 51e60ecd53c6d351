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

/// A thread's f32 copy of one chunk, by the row's columns.
template <class Type>
struct StagedChunk {
  Byte* memory;
  int begin;

  [[nodiscard]] MORTAR_FN Byte* address(int column) const { return memory + 4 * (column - begin); }
  [[nodiscard]] MORTAR_FN float at_column(int column) const {
    return *reinterpret_cast<const float*>(address(column));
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
