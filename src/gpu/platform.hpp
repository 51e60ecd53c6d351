// What kernels need of CUDA or HIP. The simulator provides the same names. A group is `size`
// neighbouring threads, a power of two up to 32, which all make the call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/geometry.hpp"

#if defined(__HIP__)
#include "gpu/hip.hpp"
#else
#include "gpu/cuda.hpp"
#endif

namespace mortar::gpu {

MORTAR_FN int thread_index() { return static_cast<int>(threadIdx.x); }
MORTAR_FN int64_t block_index() { return blockIdx.x; }

MORTAR_FN float* shared_memory() {
  extern __shared__ float4 memory[];
  return reinterpret_cast<float*>(memory);
}

/// One store that the host can see.
MORTAR_FN void publish(uint64_t* word, uint64_t value) {
  *static_cast<volatile uint64_t*>(word) = value;
}

/// Each returns what was there before.
MORTAR_FN uint32_t add_atomically(uint32_t* to, uint32_t term) { return atomicAdd(to, term); }
MORTAR_FN uint64_t add_atomically(uint64_t* to, uint64_t term) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(to), term);
}

MORTAR_FN void expect_aligned(const void* /*address*/, size_t /*bytes*/) {}

/// Throws DeviceError unless `status` is success.
void check(MORTAR_RUNTIME(Error_t) status, const char* doing);

template <class Argument>
void start(void (*kernel)(Argument), const Geometry& geometry, void* stream, Argument argument) {
  void* pointers[] = {&argument};
  check(
      MORTAR_RUNTIME(LaunchKernel)(reinterpret_cast<const void*>(kernel), dim3(geometry.blocks),
                                   dim3(geometry.block_threads), pointers, geometry.shared_bytes(),
                                   static_cast<MORTAR_RUNTIME(Stream_t)>(stream)),
      "launching a kernel");
}

}  // namespace mortar::gpu
