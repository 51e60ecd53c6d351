// One thread as the whole team of a SplitRow, or of a slice of one.
#pragma once

#include <cstdint>

#include "cpu/columns.hpp"
#include "cpu/task.hpp"
#include "kernels/core/split_row.hpp"

namespace mortar::MORTAR_BACKEND {

class CpuWorker {
 public:
  using Step = Run;
  static constexpr int kChunk = kMostChunk;
  static constexpr int kBinBits = 11;
  static constexpr int kListed = 4096;
  using Stored = F32;
  static constexpr int kMemoryBytes = cpu::kSplitScratchBytes - 4 * kChunk;

  explicit CpuWorker(Byte* scratch) : scratch_(scratch) {}

  static int lane() { return 0; }
  static int size() { return 1; }
  static bool aligned() { return true; }
  static void synchronize() {}
  static Totals combine(Combine /*how*/, Totals own) { return own; }
  static uint64_t add(uint64_t* sum, uint64_t term) { return (*sum += term) - term; }
  static void add(uint32_t* count, uint32_t term) { *count += term; }
  /// Arguments were checked before the launch.
  static DoNothing reporter() { return {}; }

  [[nodiscard]] Byte* memory() const { return scratch_ + 4 * kChunk; }
  [[nodiscard]] LocalRow<F32> staging(Chunk chunk) const { return {scratch_, chunk.begin}; }

 private:
  Byte* scratch_;
};

}  // namespace mortar::MORTAR_BACKEND
