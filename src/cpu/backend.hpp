// The CPU back end for one instruction set. Its units are built with that set's compiler flags, so
// they call nothing that another unit could also emit: no standard library, no plain inline.
#pragma once

// The order matters: each header builds on the vocabulary of those before it.
// clang-format off
#if defined(MORTAR_SCALAR)
#include "kernels/core/thread_lanes.hpp"
#include "kernels/core/soft_halves.hpp"
#include "kernels/core/thread_memory.hpp"
#else
#include "cpu/highway_memory.hpp"
#endif
#include "cpu/team.hpp"
#include "cpu/workers.hpp"
// clang-format on

namespace mortar::MORTAR_BACKEND {

template <class Plan>
MORTAR_OUTLINED bool run_task(const Plan& plan, const cpu::SplitTask& task) {
  bool stopped = false;
  for (int64_t index = task.begin; index < task.end; ++index) {
    SplitRow row(CpuWorker(task.scratch), plan.grid, index, task.split, task.slice, task.workspace);
    run(row, plan);
    stopped = row.stopped();
  }
  return stopped;
}

#if defined(MORTAR_SCALAR)

template <class Plan>
void run_task(const Plan& plan, const cpu::Task& task) {
  CpuTeam<Plan::kSpan> team(plan.grid, task);
  run(team, Precision<AnyFloat>{{plan.grid.dtype}, plan.rounding}, plan);
}

#else

template <class Plan, class Type>
MORTAR_OUTLINED void run_as(Type type, const Plan& plan, const cpu::Task& task) {
  CpuTeam<Plan::kSpan> team(plan.grid, task);
  run(team, Precision<Type>{type, plan.rounding}, plan);
  if (task.stream) finish_streaming();
}

template <class Plan>
void run_task(const Plan& plan, const cpu::Task& task) {
  AnyFloat any{plan.grid.dtype};
  if constexpr (Plan::kMayMixTypes) {
    if (!plan.grid.uniform) return run_as(any, plan, task);
  }
  with_type(any, [&](auto type) { run_as(type, plan, task); });
}

#endif

}  // namespace mortar::MORTAR_BACKEND

#define MORTAR_INSTANTIATE(Plan)                                                  \
  template mortar::cpu::ResultFor<mortar::Plan> mortar::MORTAR_BACKEND::run_task( \
      const mortar::Plan&, const mortar::cpu::TaskFor<mortar::Plan>&);
