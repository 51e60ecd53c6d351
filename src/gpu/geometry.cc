#include "gpu/geometry.hpp"

#include <algorithm>
#include <bit>

namespace mortar::gpu {
namespace {

constexpr int kUsualBlockThreads = 128;
constexpr int kEnoughBlocks = 256;        // About two for each multiprocessor of a large GPU.
constexpr int kMostBlocks = 1 << 16;      // Past this, teams loop.
constexpr int kEnoughElements = 1 << 21;  // About 16 warps for each multiprocessor, at four packs.

int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

template <class Index, class By>
void number(Numbering<Index, By>& numbering, const Grid& grid, int64_t segments) {
  numbering = {static_cast<Index>(grid.rows() * segments), By(segments), By(grid.rows_per_token()),
               By(grid.tokens)};
}

}  // namespace

Geometry lay_out(const Grid& grid, const Needs& needs) {
  const auto [fewest_packs, most_threads, reduces, uses_scratch] = needs;
  const int width = grid.widest();
  const int group = grid.group;
  const bool small_groups = group == 0 || kSumBlock % group == 0;
  // More packs share the cost of finding a row, which counts where an element is only two bytes.
  const bool large = grid.rows() * width >= kEnoughElements && grid.dtype != DType::f32;
  const bool regular = grid.aligned && grid.uniform &&
                       grid.rows() * ceil_div(width, kSumBlock) <= ShortDivisor::kLargest;
  const int packs = large && regular ? kSumChain : fewest_packs;
  const int64_t wanted = kQuad * ceil_div(width, int64_t{kSumLanes} * packs);
  const bool cut = !reduces || (grid.separable && small_groups);

  Geometry geometry;
  int64_t threads = std::min<int64_t>(wanted, most_threads);
  // A segment takes a warp, so that even a few wide rows spread over the chip.
  if (cut) threads = std::min<int64_t>(threads, kMaxGroupThreads);
  const int64_t segments = cut ? ceil_div(wanted, threads) : 1;
  const int64_t items = grid.rows() * segments;
  const bool in_registers =
      cut || (wanted <= most_threads && (small_groups || group % kSumBlock == 0 || group == width));
  geometry.tuned = regular && in_registers;
  geometry.packs = packs;

  if (threads <= kMaxGroupThreads) {
    geometry.team_threads = static_cast<int32_t>(std::bit_ceil(static_cast<uint64_t>(threads)));
    const bool plenty =
        items * geometry.team_threads >= int64_t{kEnoughBlocks} * kUsualBlockThreads;
    geometry.block_threads = plenty ? kUsualBlockThreads : kUsualBlockThreads / 2;
  } else {
    geometry.team_threads =
        static_cast<int32_t>(ceil_div(threads, kMaxGroupThreads) * kMaxGroupThreads);
    geometry.block_threads = geometry.team_threads;
  }
  geometry.teams_per_block = geometry.block_threads / geometry.team_threads;
  geometry.team_shift =
      std::countr_zero(std::bit_ceil(static_cast<uint32_t>(geometry.team_threads)));
  // Where two kinds of row alternate, a warp that held both would run each in turn.
  if (grid.rows_per_token() == 2 && grid.parts[1].rows == 1) geometry.team_step = 2;
  geometry.blocks = static_cast<int32_t>(
      std::min<int64_t>(ceil_div(items, geometry.teams_per_block), kMostBlocks));
  if (reduces && geometry.team_threads > kQuad) {
    geometry.reduction_floats = geometry.team_threads * kPackLanes + kSumLanes;
  }
  // The four spare floats move each team's row to other banks.
  if (uses_scratch)
    geometry.scratch_floats = static_cast<int32_t>(ceil_div(width, kPackLanes) * kPackLanes + 4);
  if (geometry.tuned) {
    number(geometry.tuned_numbering, grid, segments);
  } else {
    number(geometry.general_numbering, grid, segments);
  }
  return geometry;
}

Geometry lay_out_split(const Grid& grid, const SplitNeeds& needs, size_t shared_bytes) {
  // A chunk for each thread, if that does not make more blocks than run at once.
  const int64_t wanted =
      needs.steps > 0 ? ceil_div(grid.widest(), int64_t{needs.threads} * kLeastChunk) : 1;
  const auto slices = static_cast<int32_t>(
      std::clamp<int64_t>(std::min(wanted, 2 * kEnoughBlocks / grid.tokens), 1, kMostSlices));
  return {.blocks = static_cast<int32_t>(std::min<int64_t>(grid.tokens * slices, kMostBlocks)),
          .block_threads = needs.threads,
          .teams_per_block = 1,
          .scratch_floats = static_cast<int32_t>((shared_bytes + 15) / 16 * 4),  // Whole accesses.
          .split = {slices, 0, slices > 1 ? needs.steps : 0}};
}

}  // namespace mortar::gpu
