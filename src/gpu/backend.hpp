// The GPU back end. MORTAR_GPU_PLATFORM names the platform header: platform.hpp or the simulator's.
#pragma once

// The order matters: each header builds on the vocabulary of those before it.
// clang-format off
#include MORTAR_GPU_PLATFORM
#include "gpu/wide_memory.hpp"
#include "gpu/team.hpp"
#include "gpu/workers.hpp"
// clang-format on
#include "gpu/launch.hpp"
#include "plan/plan.hpp"

namespace mortar::gpu {

/// A smaller block leaves each thread more registers.
template <class Plan>
inline constexpr int kMostThreadsOf =
    Plan::kNeedsRegisters ? kMaxBlockThreads / 2 : kMaxBlockThreads;

/// With no reduction to feed, fewer packs a thread spread a small call over more of the chip.
template <class Plan>
inline constexpr int kFewestPacksOf = Plan::kElementwise ? 2 : kSumChain;

/// A kernel's one argument.
template <class Plan>
struct Job {
  Plan plan;
  Geometry geometry;
};

template <class Plan, class Type, int kPacks>
MORTAR_KERNEL(kMostThreadsOf<Plan>)
void tuned_kernel(MORTAR_KERNEL_ARGUMENT Job<Plan> argument) {
  const Job<Plan>& job = uncopied(argument);
  GpuTeam<GpuTile<kPacks, true>, Plan::kSpan> team(job.plan.grid, job.geometry);
  run(team, Precision<Type>{{}, job.plan.rounding}, job.plan);
}

template <class Plan>
MORTAR_KERNEL(kMostThreadsOf<Plan>)
void general_kernel(MORTAR_KERNEL_ARGUMENT Job<Plan> argument) {
  const Job<Plan>& job = uncopied(argument);
  GpuTeam<GpuTile<kFewestPacksOf<Plan>, false>, Plan::kSpan> team(job.plan.grid, job.geometry);
  run(team, Precision<AnyFloat>{{job.plan.grid.dtype}, job.plan.rounding}, job.plan);
}

template <class Plan>
auto choose_kernel(DType dtype, const Geometry& geometry) {
  constexpr int kFewest = kFewestPacksOf<Plan>;
  if (!geometry.tuned) return general_kernel<Plan>;
  if (dtype == DType::f32) return tuned_kernel<Plan, F32, kFewest>;
  if (geometry.packs == kFewest) {
    return dtype == DType::bf16 ? tuned_kernel<Plan, BF16, kFewest>
                                : tuned_kernel<Plan, F16, kFewest>;
  }
  return dtype == DType::bf16 ? tuned_kernel<Plan, BF16, kSumChain>
                              : tuned_kernel<Plan, F16, kSumChain>;
}

template <class Plan>
MORTAR_KERNEL(kMaxBlockThreads / 2)
void split_row_kernel(MORTAR_KERNEL_ARGUMENT Job<Plan> argument) {
  const auto& [plan, geometry] = uncopied(argument);
  const int slices = geometry.split.slices;
  MORTAR_NO_UNROLL
  for (int64_t item = block_index(); item < plan.grid.tokens * slices; item += geometry.blocks) {
    const int64_t index = item / slices;
    SplitRow row(GpuWorkers(geometry, plan), plan.grid, index, geometry.split, item % slices,
                 plan.needs.workspace + index * plan.needs.row_bytes);
    run(row, plan);
  }
}

template <class Plan>
void launch(const Plan& plan, const Target& target) {
  const OnDevice device(target.device);
  const auto start_with = [&](auto kernel, Geometry geometry) {
    geometry.fault_word = device.fault_word();
    geometry.caller = target.caller;
    start(kernel, geometry, target.stream, Job<Plan>{plan, geometry});
  };
  if constexpr (SplitsRows<Plan>) {
    Geometry geometry = lay_out_split(plan.grid, plan.needs, GpuWorkers::shared_bytes(plan.needs));
    for (; geometry.split.step <= geometry.split.last_step; ++geometry.split.step) {
      start_with(split_row_kernel<Plan>, geometry);
    }
  } else {
    const Geometry geometry = lay_out(plan.grid, {kFewestPacksOf<Plan>, kMostThreadsOf<Plan>,
                                                  !Plan::kElementwise, Plan::kCollects});
    start_with(choose_kernel<Plan>(plan.grid.dtype, geometry), geometry);
  }
}

}  // namespace mortar::gpu

#define MORTAR_INSTANTIATE(Plan) \
  template void mortar::gpu::launch(const mortar::Plan&, const mortar::gpu::Target&);
