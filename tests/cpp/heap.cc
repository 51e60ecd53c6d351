// Defining the C allocator's functions in the program overrides them for every library in it, and
// so counts `new` and thread-local storage too.
#include "heap.hpp"

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {

std::atomic<int64_t> allocations = 0;

void* counted(void* memory) {
  ++allocations;
  return memory;
}

}  // namespace

int64_t mortar::test::heap_allocations() { return allocations; }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's own names.
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* memory, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#pragma GCC visibility push(default)
extern "C" {

void* malloc(size_t size) noexcept { return counted(__libc_malloc(size)); }
void* calloc(size_t nmemb, size_t size) noexcept { return counted(__libc_calloc(nmemb, size)); }
void* realloc(void* ptr, size_t size) noexcept { return counted(__libc_realloc(ptr, size)); }
void* memalign(size_t alignment, size_t size) noexcept {
  return counted(__libc_memalign(alignment, size));
}
void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }
int posix_memalign(void** memptr, size_t alignment, size_t size) noexcept {
  *memptr = memalign(alignment, size);
  return *memptr == nullptr ? ENOMEM : 0;
}
}
#pragma GCC visibility pop
