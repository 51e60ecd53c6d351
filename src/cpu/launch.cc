#include "cpu/launch.hpp"

#include <unistd.h>

#include <algorithm>

#include "cpu/threads.hpp"
#include "cpu/workspace.hpp"

namespace mortar::cpu {
namespace {

struct CacheSizes {
  int64_t own;
  int64_t shared;  ///< Past this, an output will be gone before it is read.
};

CacheSizes find_cache_sizes() {
  constexpr int64_t kMiB = int64_t{1} << 20;
  const int64_t second = sysconf(_SC_LEVEL2_CACHE_SIZE);
  const int64_t third = sysconf(_SC_LEVEL3_CACHE_SIZE);
  // A last level of over 32 MiB serves many other cores.
  return {second > 0 ? second : kMiB, third > 0 ? std::min(third, 32 * kMiB) : 16 * kMiB};
}

/// At least a quarter of a tile's worth, which covers the latency of memory.
int tokens_ahead(const Grid& grid, int64_t elements_in_token) {
  if (grid.tokens == 1 || grid.parts[0].rows > int64_t{8} * kMaxTileRows) return 0;
  return static_cast<int>((kTileElements / 4 + elements_in_token - 1) / elements_in_token);
}

}  // namespace

void run_grid(const Grid& grid, Kernel kernel, const void* plan, const Context& context) {
  int64_t elements = 0;
  for (const Part& part : grid.parts) elements += part.rows * part.width;
  const int64_t bytes = elements * grid.batches * grid.tokens * grid.traffic;
  const int64_t tasks = count_tasks(bytes * grid.effort, grid.rows(), context);

  static const CacheSizes kCaches = find_cache_sizes();
  Task whole{.end = grid.rows(), .scratch_floats = scratch_floats(grid.widest())};
  const Workspace workspace(tasks, whole.scratch_floats);
  whole.cached_bytes = kCaches.own * tasks;
  whole.prefetch = bytes > whole.cached_bytes;
  whole.stream = bytes > kCaches.shared;
  if (whole.prefetch) whole.tokens_ahead = tokens_ahead(grid, elements);
  run_tasks(tasks, context, [&](int64_t begin, int64_t end) {
    Task task = whole;
    task.scratch = workspace.of_task(begin);
    if (end - begin < tasks) {
      task.begin = whole.end * begin / tasks;
      task.end = whole.end * end / tasks;
    }
    kernel(plan, task);
  });
}

}  // namespace mortar::cpu
