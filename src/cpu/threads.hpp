// Shares a call's work among threads: the caller's own pool, or else oneTBB's.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/float_mode.hpp"
#include "mortar/runtime.hpp"

namespace mortar::cpu {

/// The threads that a call may run on, counting the caller.
int usable_threads(const Context& context);

/// A ParallelFor on the threads that `context` asks for.
void share_tasks(int64_t tasks, TaskRange run, void* closure, const Context& context);

/// The tasks, one a thread, to make of work that can be cut into at most `pieces`. The unit of
/// `work` is the time that a byte takes through an RMSNorm.
inline int64_t count_tasks(int64_t work, int64_t pieces, const Context& context) {
  constexpr int64_t kWorkToWakeAThread = int64_t{80} * 1024;
  constexpr int64_t kMostTasks = 4096;
  const int64_t tasks = std::min({work / kWorkToWakeAThread, pieces, kMostTasks});
  return tasks > 1 ? std::min<int64_t>(tasks, usable_threads(context)) : 1;
}

/// Calls `body(begin, end)`, in the default float mode, on ranges that cover [0, tasks) once.
/// They may all run on one thread, in any order, so none may wait for another.
template <class Body>
void run_tasks(int64_t tasks, const Context& context, Body body) {
  const auto run = [](int64_t begin, int64_t end, void* closure) {
    const DefaultFloatMode mode;
    (*static_cast<const Body*>(closure))(begin, end);
  };
  if (tasks == 1) {
    run(0, 1, &body);
  } else {
    share_tasks(tasks, run, &body, context);
  }
}

}  // namespace mortar::cpu
