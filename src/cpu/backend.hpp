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
// clang-format on

namespace mortar::MORTAR_BACKEND {

#if defined(MORTAR_SCALAR)

template <class Plan>
void run_task(const Plan& plan, const cpu::Task& task) {
  CpuTeam<Plan::kSpan> team(plan.grid, task);
  run(team, Precision<AnyFloat>{{plan.grid.dtype}, plan.rounding}, plan);
}

#else

template <class Plan, class Type>
#if defined(MORTAR_FLATTEN)
[[gnu::flatten]]
#endif
[[gnu::noinline]] void
run_as(Type type, const Plan& plan, const cpu::Task& task) {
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

#define MORTAR_INSTANTIATE(Plan) \
  template void mortar::MORTAR_BACKEND::run_task(const mortar::Plan&, const mortar::cpu::Task&);
