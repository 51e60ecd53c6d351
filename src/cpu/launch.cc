#include "cpu/launch.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>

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

void run_grid(const Plan& plan, void (*kernel)(const Plan&, const Task&), const Context& context) {
  const Grid& grid = plan.grid;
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

void run_grid(const SplitRowPlan& plan, bool (*kernel)(const Plan&, const SplitTask&),
              const Context& context) {
  const Grid& grid = plan.grid;
  const int64_t rows = grid.tokens;
  const int64_t work = rows * grid.widest() * grid.traffic * grid.effort;
  // A row that is shared wakes its threads for each step.
  const int64_t pieces = plan.needs.steps > 0 ? rows * kMostSlices : 1;
  const int64_t slices =
      std::max<int64_t>(count_tasks(work / (plan.needs.steps + 1), pieces, context) / rows, 1);
  const int64_t tasks = slices > 1 ? rows * slices : count_tasks(work, rows, context);
  const Workspace memory(tasks, (kSplitScratchBytes + plan.needs.row_bytes) / 4);
  const auto memory_of = [&](int64_t task) {
    return reinterpret_cast<Byte*>(memory.of_task(task));
  };

  Split split{static_cast<int32_t>(slices), 0, slices > 1 ? plan.needs.steps : 0};
  for (std::atomic<bool> unfinished = true; unfinished && split.step <= split.last_step;
       ++split.step) {
    unfinished = false;
    run_tasks(tasks, context, [&](int64_t begin, int64_t end) {
      const int64_t shares = tasks / slices;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t share = task / slices;
        const SplitTask own{rows * share / shares,
                            rows * (share + 1) / shares,
                            split,
                            static_cast<int>(task % slices),
                            memory_of(task),
                            memory_of(share * slices) + kSplitScratchBytes};
        if (kernel(plan, own)) unfinished = true;
      }
    });
  }
}

}  // namespace mortar::cpu
