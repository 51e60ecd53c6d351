// What the CPU launcher and the per-instruction-set code agree on.
#pragma once

#include <cstdint>
#include <type_traits>

#include "plan/plan.hpp"

namespace mortar::cpu {

/// Whether the processor has AVX512_BF16.
extern const bool kHasBf16Conversion __attribute__((visibility("hidden")));

/// The most rows that are worked on together, and the elements that they should not exceed, so that
/// a later pass finds them in the first-level cache.
inline constexpr int kMaxTileRows = 16;
inline constexpr int kTileElements = 8192;

/// Floats of scratch for a row: whole cache lines, and room for a vector that overhangs its end.
MORTAR_SHARED int64_t padded_width(int64_t width) { return (width + 47) / 16 * 16; }

/// The most tiles, weights and tables that a kernel may hold at once.
inline constexpr int kScratchTiles = 6;

/// For those, and for the numbers that belong to each row.
MORTAR_SHARED int64_t scratch_floats(int64_t width) {
  return kScratchTiles * (padded_width(width) + kTileElements + 48 * kMaxTileRows) + 512;
}

/// One thread's share of a call.
struct Task {
  int64_t begin = 0;  ///< Rows of the grid.
  int64_t end = 0;
  float* scratch = nullptr;
  int64_t scratch_floats = 0;
  int64_t cached_bytes = 0;  ///< What the threads' own caches hold.
  int tokens_ahead = 0;      ///< How far to prefetch; 0 where a token is many tiles.
  bool prefetch = false;     ///< The share is too large for the core's own cache.
  bool stream = false;       ///< The call is too large for the caches to keep its outputs.
};

/// For a thread that works on split rows.
inline constexpr int kSplitScratchBytes = 84 * 1024;

/// One thread's share of one step of a call on split rows.
struct SplitTask {
  int64_t begin = 0;  ///< Rows, which use the workspace in turn.
  int64_t end = 0;
  Split split;
  int slice = 0;
  Byte* scratch = nullptr;
  Byte* workspace = nullptr;
};

template <class Plan>
using TaskFor = std::conditional_t<SplitsRows<Plan>, SplitTask, Task>;
template <class Plan>
using ResultFor = std::conditional_t<SplitsRows<Plan>, bool, void>;

}  // namespace mortar::cpu

#define MORTAR_DECLARE_CPU_PATH(path)                          \
  namespace mortar::path {                                     \
  template <class Plan>                                        \
  void run_task(const Plan& plan, const cpu::Task& task);      \
  /* Returns whether a later step is needed. */                \
  template <class Plan>                                        \
  bool run_task(const Plan& plan, const cpu::SplitTask& task); \
  }

MORTAR_DECLARE_CPU_PATH(scalar)
MORTAR_DECLARE_CPU_PATH(avx2)
MORTAR_DECLARE_CPU_PATH(avx512)
MORTAR_DECLARE_CPU_PATH(neon)

#undef MORTAR_DECLARE_CPU_PATH
