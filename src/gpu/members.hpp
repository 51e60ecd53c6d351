// The threads of one team, and the reductions that they make together.
#pragma once

#include <cstdint>

#include "gpu/geometry.hpp"
#include "kernels/core/rows.hpp"

namespace mortar::gpu {

using Pack = Pair<Pair<Pair<Float>>>;
static_assert(kLanes<Pack> == kPackLanes);

template <class W>
MORTAR_FN Word greatest(const W& words) {
  return fold(words, [](Word a, Word b) { return max(a, b); });
}

/// Every thread of the team makes each call but the accessors.
struct Members {
  int lane;  ///< This thread's place in the team.
  int size;
  float* shared;  ///< kPackLanes floats for each thread, then kSumLanes; none for a single quad.

  MORTAR_FN void barrier() const {
    if (size <= kMaxGroupThreads) {
      group_barrier(size);
    } else {
      block_barrier();
    }
  }

  [[nodiscard]] MORTAR_FN Word from_neighbour(Word value, int distance) const {
    return shuffle_xor(value, distance, size < kMaxGroupThreads ? size : kMaxGroupThreads);
  }

  /// Each quad brings one block's chains. Returns this thread's accumulators, after the first
  /// `blocks` were added in order to those of earlier calls, unless this is the `first`.
  [[nodiscard]] MORTAR_FN Pack add_blocks(const Pack& chains, int blocks, bool first) const {
    if (size == kQuad) return chains;
    float* totals = shared + size * kPackLanes;
    store(chains, SharedF32{}, reinterpret_cast<Byte*>(shared + lane * kPackLanes), Whole{});
    barrier();
    for (int accumulator = lane; accumulator < kSumLanes; accumulator += size) {
      float total = first ? 0.0F : totals[accumulator];
      for (int block = 0; block < blocks; ++block) total += shared[block * kSumLanes + accumulator];
      totals[accumulator] = total;
    }
    barrier();
    return load<Pack>(SharedF32{}, reinterpret_cast<Byte*>(totals + lane % kQuad * kPackLanes),
                      Whole{});
  }

  [[nodiscard]] MORTAR_FN Float fold_accumulators(const Pack& totals) const {
    Float sum = fold(totals, [](Float a, Float b) { return a + b; });
    sum = sum + from_bits(from_neighbour(bits(sum), 1));
    return sum + from_bits(from_neighbour(bits(sum), 2));
  }

  /// The largest value in the `quads` quads from `first_quad`. A quad's threads bring the same
  /// value.
  [[nodiscard]] MORTAR_FN Word largest_of_quads(Word value, int first_quad, int quads) const {
    if (size == kQuad) return value;
    if (lane % kQuad == 0) shared[lane / kQuad] = from_bits(value);
    barrier();
    for (int quad = first_quad; quad < first_quad + quads && quad < size / kQuad; ++quad) {
      value = max(value, bits(shared[quad]));
    }
    barrier();
    return value;
  }
};

}  // namespace mortar::gpu
