#include "tests/runtime/allocations.h"

#include <cstddef>
#include <thread>

namespace {
thread_local int allocations = 0;
}

// These stand in front of the C library's functions, for every library in the process.
extern "C" {
void* __libc_malloc(std::size_t size);                           // NOLINT(readability-identifier-naming)
void* __libc_memalign(std::size_t alignment, std::size_t size);  // NOLINT(readability-identifier-naming)

[[gnu::visibility("default")]] void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}
[[gnu::visibility("default")]] void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
}

int cj::test::allocations_in(const std::function<void()>& action) {
  int count = 0;
  std::thread([&] {
    const int before = allocations;
    action();
    count = allocations - before;
  }).join();
  return count;
}
