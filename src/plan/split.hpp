// How long rows are shared among threads or blocks. kernels/core/split_row.hpp tells how it works.
#pragma once

#include <cstdint>

#include "plan/operands.hpp"

namespace mortar {

/// Limits that all back ends keep to, so that one size of workspace serves them.
inline constexpr int kMostSlices = 64;
inline constexpr int kMostSteps = 8;
inline constexpr int kLeastChunk = 32;
inline constexpr int kMostChunk = 256;

/// What a slice of a row gives to a reduction.
struct Totals {
  uint64_t first = 0;
  uint64_t second = 0;
};

inline constexpr int64_t kPartialBytes = sizeof(Totals) * kMostSlices * kMostSteps;

/// The least memory that a team has for a Selection, and the most that a kernel may ask for.
inline constexpr int kSelectionBytes = 25 * 1024;
inline constexpr int kMostTeamBytes = 40 * 1024;

/// What a kernel needs, whoever runs it.
struct SplitNeeds {
  int32_t steps = 0;      ///< How many of its reductions are worth sharing out.
  int64_t row_bytes = 0;  ///< Of workspace: kPartialBytes, then the kernel's notes.
  int32_t threads = 128;  ///< In a team, where it may have several: a power of two from 32.
  int32_t team_bytes = 0;
  bool stages = false;        ///< Whether each thread keeps a copy of a chunk.
  Byte* workspace = nullptr;  ///< The caller's, for a back end that has none.
};

/// One launch of a kernel.
struct Split {
  int32_t slices = 1;  ///< Of each row.
  int32_t step = 0;
  int32_t last_step = 0;
};

}  // namespace mortar
