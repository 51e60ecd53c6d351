// A block as the team of a SplitRow, or of a slice of one.
#pragma once

#include <cstdint>

#include "gpu/division.hpp"
#include "gpu/faults.hpp"
#include "kernels/core/split_row.hpp"
#include "plan/plan.hpp"

namespace mortar::gpu {

class GpuWorkers {
 public:
  using Step = Pack;
  using Stored = SharedF32;
  static constexpr int kChunk = kLeastChunk;
  static constexpr int kBinBits = 10;
  static constexpr int kListed = 1024;
  static constexpr int kMemoryBytes = kSelectionBytes;

  /// Totals for each thread and for kShares more, the team's memory, then each thread's chunk.
  static size_t shared_bytes(const SplitNeeds& needs) {
    return sizeof(Totals) * (needs.threads + kShares) + needs.team_bytes +
           (needs.stages ? needs.threads * kStagedBytes : 0);
  }

  MORTAR_FN GpuWorkers(const Geometry& geometry, const SplitRowPlan& plan)
      : geometry_(geometry), plan_(plan) {}

  MORTAR_FN static int lane() { return thread_index(); }
  [[nodiscard]] MORTAR_FN int size() const { return plan_.needs.threads; }
  [[nodiscard]] MORTAR_FN bool aligned() const { return plan_.grid.aligned; }
  MORTAR_FN static void synchronize() { block_barrier(); }
  MORTAR_FN static uint64_t add(uint64_t* sum, uint64_t term) { return add_atomically(sum, term); }
  MORTAR_FN static void add(uint32_t* count, uint32_t term) { add_atomically(count, term); }
  [[nodiscard]] MORTAR_FN FaultReporter reporter() const { return {geometry_}; }
  [[nodiscard]] MORTAR_FN Byte* memory() const {
    return reinterpret_cast<Byte*>(totals() + size() + kShares);
  }
  [[nodiscard]] MORTAR_FN LocalRow<SharedF32> staging(Chunk chunk) const {
    return {memory() + plan_.needs.team_bytes + lane() * kStagedBytes, chunk.begin};
  }

  template <class Values>
  MORTAR_FN static Values remembered(Chunk /*chunk*/, Values values) {
    return values;
  }

  /// A few threads each combine a share, then every thread combines those.
  [[nodiscard]] MORTAR_OUTLINED Totals combine(Combine how, Totals own) const {
    Totals* shares = totals() + size();
    totals()[lane()] = own;
    synchronize();
    if (lane() < kShares) {
      for (int other = lane() + kShares; other < size(); other += kShares)
        own = combined(how, own, totals()[other]);
      shares[lane()] = own;
    }
    synchronize();
    Totals all;
    for (int share = 0; share < kShares; ++share) all = combined(how, all, shares[share]);
    return all;
  }

 private:
  static constexpr int kShares = 8;
  static constexpr int kStagedBytes =
      4 * (kChunk + 4);  // The spare floats spread threads over banks.

  MORTAR_FN static Totals* totals() { return reinterpret_cast<Totals*>(shared_memory()); }

  const Geometry& geometry_;
  const SplitRowPlan& plan_;
};

}  // namespace mortar::gpu
