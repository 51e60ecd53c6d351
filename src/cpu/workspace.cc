#include "cpu/workspace.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <new>
#include <utility>

#include "plan/operands.hpp"

namespace mortar::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// Whole cache lines, and a page more, so that one thread's prefetcher does not take another's.
int64_t stride_for(int64_t floats) {
  constexpr int64_t kLine = kCacheLine / kFloatBytes;
  return (floats + kLine - 1) / kLine * kLine + 1024;
}

}  // namespace

void Workspace::Free::operator()(void* memory) const { std::free(memory); }

Workspace::Workspace(int64_t tasks, int64_t floats_per_task, Use use)
    : stride_(stride_for(floats_per_task)) {
  const size_t bytes = tasks * stride_ * kFloatBytes;
  if (floats_per_task * kFloatBytes > kMostKeptBytes) {
    // Not from malloc, which may hold on to the pages of what is freed.
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    first_ = static_cast<float*>(pages);
    mapped_bytes_ = bytes;
    return;
  }
  // Taken out while in use, since a caller's pool may start another call on this thread as it
  // waits.
  thread_local Block idle[2];
  home_ = &idle[static_cast<int>(use)];
  block_ = std::exchange(*home_, {});
  size_t space = bytes + kCacheLine;
  if (space > block_.bytes) {
    block_ = {std::unique_ptr<void, Free>(std::calloc(space, 1)), space};
    if (!block_.memory) throw std::bad_alloc();
  }
  void* start = block_.memory.get();
  first_ = static_cast<float*>(std::align(kCacheLine, bytes, start, space));
}

Workspace::~Workspace() {
  if (home_ != nullptr) {
    *home_ = std::move(block_);
  } else {
    munmap(first_, mapped_bytes_);
  }
}

}  // namespace mortar::cpu
