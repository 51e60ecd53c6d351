#pragma once

#include <cstdint>

#include "mortar/export.hpp"
#include "mortar/view.hpp"

namespace mortar {

/// Runs the tasks from `begin` up to `end`.
using TaskRange = void (*)(int64_t begin, int64_t end, void* closure);

/// Calls `run` on ranges that cover [0, tasks) once, on any threads, and returns when all are done.
using ParallelFor = void (*)(int64_t tasks, TaskRange run, void* closure, void* pool);

/// Where a call runs: the last argument of every operator. It never changes the result.
struct Context {
  /// For GPU views: a cudaStream_t or hipStream_t of their device. Null is the default stream.
  void* stream = nullptr;
  /// For CPU views: the most threads to use, or 0 for default_threads(). Small calls use one.
  /// Without a `parallel_for`, so do calls in a forked child or an OpenMP parallel region.
  int32_t threads = 0;
  /// Your own thread pool, in place of oneTBB's. `pool` is passed back to it.
  ParallelFor parallel_for = nullptr;
  void* pool = nullptr;
};

/// The library's version, as "major.minor.patch".
MORTAR_EXPORT const char* version();

/// The CPU path in use: "scalar", "avx2", "avx512" or "neon". It is the best that the processor
/// has, unless the environment variable MORTAR_ISA names another. Throws Error, as every CPU call
/// does, when MORTAR_ISA names one that is unknown or that the processor lacks.
MORTAR_EXPORT const char* instruction_set();

/// OpenMP's thread count, which follows OMP_NUM_THREADS; 1 in a forked child.
MORTAR_EXPORT int default_threads();

/// The GPU back end in this build: "cuda", "hip" or "none".
MORTAR_EXPORT const char* gpu_backend();

/// The GPUs that the back end can see; 0 without a driver.
MORTAR_EXPORT int gpu_count();

/// Waits for `device`, then throws Error if a kernel there skipped a token because its slot,
/// position, count or block was out of range. The next operator call on that device throws it too;
/// whichever reports a fault clears it. Does nothing for the CPU, where such calls throw at once.
MORTAR_EXPORT void synchronize(Device device);

/// synchronize(device) for every GPU that mortar has run on.
MORTAR_EXPORT void synchronize();

}  // namespace mortar
