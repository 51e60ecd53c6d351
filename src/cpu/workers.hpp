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

  /// An expression of the column alone, from a table that the process keeps. While another thread
  /// fills the chunk, and past the table's end, it is staged.
  template <class Values>
  [[nodiscard]] LocalRow<F32> remembered(Chunk chunk, Values values) const {
    enum State : uint8_t { kEmpty, kFilling, kFull };
    constexpr int kChunks = 1088;  // The largest vocabularies, with their added tokens.
    alignas(kCacheLine) static Byte table[kChunks * kChunk * 4];
    static uint8_t states[kChunks];
    const bool fits = chunk.number < kChunks;
    if (fits && __atomic_load_n(states + chunk.number, __ATOMIC_ACQUIRE) == kFull)
      return {table, 0};
    uint8_t empty = kEmpty;
    const bool fills =
        fits && __atomic_compare_exchange_n(states + chunk.number, &empty, kFilling, false,
                                            __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    const LocalRow<F32> row = fills ? LocalRow<F32>{table, 0} : staging(chunk);
    for_each_column(0, chunk.begin, chunk.begin + kChunk,
                    [&](auto at) { row.put(at, values(at)); });
    if (fills) __atomic_store_n(states + chunk.number, kFull, __ATOMIC_RELEASE);
    return row;
  }

 private:
  Byte* scratch_;
};

}  // namespace mortar::MORTAR_BACKEND
