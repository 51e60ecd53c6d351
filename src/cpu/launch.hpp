// Runs a plan on the CPU: picks the instruction set and splits the rows among threads.
#pragma once

#include "cpu/task.hpp"
#include "mortar/runtime.hpp"
#include "plan/moe.hpp"

namespace mortar::cpu {

enum class Isa { scalar, avx2, avx512, neon };

/// Throws Error if MORTAR_ISA cannot be honoured.
Isa chosen_isa();

void run_grid(const Plan& plan, void (*kernel)(const Plan&, const Task&), const Context& context);
void run_grid(const SplitRowPlan& plan, bool (*kernel)(const Plan&, const SplitTask&),
              const Context& context);

template <class Own, ResultFor<Own> (*kRun)(const Own&, const TaskFor<Own>&)>
ResultFor<Own> erased(const Plan& plan, const TaskFor<Own>& task) {
  return kRun(static_cast<const Own&>(plan), task);
}

template <class Plan>
void launch(const Plan& plan, const Context& context) {
  auto* kernel = erased<Plan, scalar::run_task<Plan>>;
  [[maybe_unused]] const Isa isa = chosen_isa();
#if defined(MORTAR_WITH_AVX2)
  if (isa == Isa::avx2) kernel = erased<Plan, avx2::run_task<Plan>>;
#endif
#if defined(MORTAR_WITH_AVX512)
  if (isa == Isa::avx512) kernel = erased<Plan, avx512::run_task<Plan>>;
#endif
#if defined(MORTAR_WITH_NEON)
  if (isa == Isa::neon) kernel = erased<Plan, neon::run_task<Plan>>;
#endif
  run_grid(plan, kernel, context);
}

/// These choose the order of their rows.
void launch(PermutePlan plan, const Context& context);
void launch(PermuteQuantizePlan plan, const Context& context);

}  // namespace mortar::cpu
