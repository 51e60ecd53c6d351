// A GPU platform on the CPU, with one fibre for each thread of a block. It checks indexing,
// alignment and synchronisation; it says nothing of code generation or speed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "gpu/geometry.hpp"
#include "kernels/core/thread_lanes.hpp"
// After the lanes.
#include "kernels/core/soft_halves.hpp"

#define MORTAR_KERNEL(most_threads)
#define MORTAR_KERNEL_ARGUMENT const
#define MORTAR_QUICK_RECIPROCAL

namespace mortar::gpu {

int thread_index();
int64_t block_index();
void block_barrier();
void group_barrier(int size);
Word shuffle_xor(Word value, int distance, int size);
float* shared_memory();
void expect_aligned(const void* address, size_t bytes);
void expect_global(const void* address);
inline void prefetch_global(const void* address) { expect_global(address); }
inline Float reciprocal(Float x) { return 1.0F / x; }
inline int unhoisted(int value) { return value; }
inline void publish(uint64_t* word, uint64_t value) {
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

/// A fibre runs until it waits, so no other comes between.
template <class Number>
Number add_atomically(Number* to, Number term) {
  return (*to += term) - term;
}

void simulate(int blocks, int block_threads, size_t shared_bytes,
              const std::function<void()>& thread);

template <class Argument>
const Argument& uncopied(const Argument& argument) {
  return argument;
}

/// With MORTAR_SIM_BLOCKS=1 there is one block, so that every team loops as it does in a very large
/// call.
int blocks_to_run(int wanted);

template <class Job>
void start(void (*kernel)(Job), const Geometry& geometry, void* /*stream*/, Job job) {
  job.geometry.blocks = blocks_to_run(geometry.blocks);
  simulate(job.geometry.blocks, geometry.block_threads, geometry.shared_bytes(),
           [&] { kernel(job); });
}

}  // namespace mortar::gpu
