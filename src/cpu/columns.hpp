// The steps in which one thread walks along a row.
#pragma once

#include <type_traits>

#include "kernels/core/rows.hpp"

namespace mortar::MORTAR_BACKEND {

using Pack = Pair<Float>;
/// What a loop takes at once. Several vectors share its branches, and hide each other's latency.
using Run = std::conditional_t<(kVectorLanes > 1), Pair<Pack>, Pack>;
/// What finishes a row. It holds at least one pair of elements.
using Tail = std::conditional_t<(kVectorLanes == 1), Pack, Float>;

/// Half of a Run gets a loop of its own where it is as long as half of a small head.
inline constexpr bool kHalfRuns = kLanes<Pack> == 32;

/// For fewer columns than a Run has.
template <class Body>
void finish_row(int row, int column, int end, const Body& body) {
  if constexpr (kHalfRuns) {
    if (column + kLanes<Pack> <= end) {
      body(At<Pack, Whole>{row, column, {}});
      column += kLanes<Pack>;
    }
  }
  MORTAR_NO_UNROLL
  for (; column < end; column += kLanes<Tail>) body(At<Tail, First>{row, column, {end - column}});
}

template <class Body>
void for_each_column(int row, int begin, int end, const Body& body) {
  int column = begin;
  for (; column + kLanes<Run> <= end; column += kLanes<Run>) body(At<Run, Whole>{row, column, {}});
  finish_row(row, column, end, body);
}

/// Prefetches `ahead` bytes past what it reads.
inline void copy_bytes(Byte* to, const Byte* from, int64_t bytes, int64_t ahead, bool stream) {
  constexpr int kStep = kLanes<Run> * F32::kSize;
  int64_t done = 0;
  for (; kVectorLanes > 1 && done + kStep <= bytes; done += kStep) {
    for (int line = 0; line < kStep; line += kCacheLine) prefetch(from + done + ahead + line);
    store(load<Run>(F32{}, from + done, Whole{}), F32{}, to + done, Whole{}, stream);
  }
  for (; kVectorLanes > 1 && done + kStep / 4 <= bytes; done += kStep / 4) {
    prefetch(from + done + ahead);
    store(load<Float>(F32{}, from + done, Whole{}), F32{}, to + done, Whole{}, stream);
  }
  if (done < bytes) __builtin_memcpy(to + done, from + done, bytes - done);
}

}  // namespace mortar::MORTAR_BACKEND
