#include "tests/host/allocations.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <thread>

namespace {

thread_local std::int64_t allocations = 0;
thread_local cj::test::Failures planned;

bool may_allocate() {
  const std::int64_t number = allocations++;
  if (number < planned.first || number > planned.last) return true;
  errno = ENOMEM;
  return false;
}

}  // namespace

// These stand in front of the system's functions, for every library in the process.
#pragma GCC visibility push(default)
#ifdef CONVJIT_SANITIZED  // the sanitizer has taken the place of malloc

void* operator new(std::size_t size) { return may_allocate() ? std::malloc(size) : throw std::bad_alloc(); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  return may_allocate() ? std::malloc(size) : nullptr;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

#else

// NOLINTBEGIN(readability-*,performance-no-int-to-ptr)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept { return may_allocate() ? __libc_malloc(size) : nullptr; }
void* calloc(std::size_t count, std::size_t size) noexcept {
  return may_allocate() ? __libc_calloc(count, size) : nullptr;
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return may_allocate() ? __libc_memalign(alignment, size) : nullptr;
}
void* mmap(void* address, std::size_t size, int protection, int flags, int file, off_t offset) noexcept {
  return may_allocate() ? reinterpret_cast<void*>(syscall(SYS_mmap, address, size, protection, flags, file, offset))
                        : MAP_FAILED;
}
}
// NOLINTEND(readability-*,performance-no-int-to-ptr)

#endif
#pragma GCC visibility pop

int cj::test::allocations_in(const std::function<void()>& action, Failures failures) {
  int count = 0;
  std::thread([&] {
    allocations = 0;
    planned = failures;
    action();
    planned = {};
    count = static_cast<int>(allocations);
  }).join();
  return count;
}
