// A block as the team of a SplitRow, or of a slice of one.
#pragma once

#include <cstdint>

#include "gpu/division.hpp"
#include "gpu/faults.hpp"
#include "kernels/core/split_row.hpp"

namespace mortar::gpu {

class GpuWorkers {
 public:
  using Step = Pack;
  static constexpr int kThreads = 128;
  static constexpr int kChunk = kLeastChunk;
  static constexpr int kBinBits = 10;
  static constexpr int kMemoryBytes = 25 * 1024;

  struct Shared {
    float staged[kThreads][kChunk + 4];  ///< The spare floats move each thread to other banks.
    Totals totals[kThreads + 8];
    alignas(16) Byte memory[kMemoryBytes];
  };

  MORTAR_FN GpuWorkers(const Geometry& geometry, bool aligned)
      : geometry_(geometry),
        shared_(*reinterpret_cast<Shared*>(shared_memory())),
        aligned_(aligned) {}

  MORTAR_FN static int lane() { return thread_index(); }
  MORTAR_FN static int size() { return kThreads; }
  [[nodiscard]] MORTAR_FN bool aligned() const { return aligned_; }
  MORTAR_FN static void synchronize() { block_barrier(); }
  MORTAR_FN static uint64_t add(uint64_t* sum, uint64_t term) { return add_atomically(sum, term); }
  MORTAR_FN static void add(uint32_t* count, uint32_t term) { add_atomically(count, term); }
  [[nodiscard]] MORTAR_FN FaultReporter reporter() const { return {geometry_}; }
  [[nodiscard]] MORTAR_FN Byte* memory() const { return shared_.memory; }
  [[nodiscard]] MORTAR_FN StagedChunk<SharedF32> staging(Chunk chunk) const {
    return {reinterpret_cast<Byte*>(shared_.staged[lane()]), chunk.begin};
  }

  /// Eight threads each combine a share, then every thread combines those.
  [[nodiscard]] MORTAR_OUTLINED Totals combine(Combine how, Totals own) const {
    Totals* shares = shared_.totals + kThreads;
    shared_.totals[lane()] = own;
    synchronize();
    if (lane() < 8) {
      for (int other = lane() + 8; other < kThreads; other += 8)
        own = combined(how, own, shared_.totals[other]);
      shares[lane()] = own;
    }
    synchronize();
    Totals all;
    for (int share = 0; share < 8; ++share) all = combined(how, all, shares[share]);
    return all;
  }

 private:
  const Geometry& geometry_;
  Shared& shared_;
  bool aligned_;
};

}  // namespace mortar::gpu
