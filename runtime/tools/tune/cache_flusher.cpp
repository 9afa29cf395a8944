#include "runtime/tools/tune/cache_flusher.h"

#include <unistd.h>

#include <cstring>

#include "runtime/host/executor.h"
#include "runtime/tools/measure/trial.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace cj::tune {
namespace {

using Bytes = std::span<std::byte>;

void touch(Bytes bytes) {
  for (size_t i = 0; i < bytes.size(); i += cache_line_bytes) (void)*static_cast<volatile std::byte*>(&bytes[i]);
}

/// From every cache, which is far quicker than to crowd them out of the last.
void flush(Bytes bytes) {
#ifdef __x86_64__
  static const bool can_overlap = [] {
    unsigned features = 0, unused = 0;
    return __get_cpuid_count(7, 0, &unused, &features, &unused, &unused) != 0 && (features & bit_CLFLUSHOPT) != 0;
  }();
  for (size_t i = 0; i < bytes.size(); i += cache_line_bytes) {
    if (can_overlap) asm volatile("clflushopt %0" : "+m"(bytes[i]));
    if (!can_overlap) asm volatile("clflush %0" : "+m"(bytes[i]));
  }
  asm volatile("mfence" ::: "memory");
#elif defined(__aarch64__)
  for (size_t i = 0; i < bytes.size(); i += cache_line_bytes) asm volatile("dc civac, %0" ::"r"(&bytes[i]) : "memory");
  asm volatile("dsb sy" ::: "memory");
#endif
}

bool is_filter(const Argument& argument) {
  return argument.role == Role::packed || (argument.is_filter() && argument.role != Role::constant);
}

}  // namespace

std::shared_ptr<void> memory_for(const Kernel& kernel, size_t bytes) {
  if (kernel.module) return cuda::owned_memory(kernel.module->device(), bytes);
  const auto memory =
      std::make_shared<measure::GuardedMemory>(bytes, cache_line_bytes, measure::GuardedMemory::Side::start);
  std::memset(memory->data(), 0xff, bytes);
  return {memory, memory->data()};
}

CacheFlusher::CacheFlusher(const Kernel& kernel, const Target& target, double network_bytes)
    : threads_(target.threads),
      cache_bytes_(kernel.module ? kernel.module->device().l2_bytes : host().l2_bytes),
      sweep_bytes_(static_cast<size_t>(std::min(network_bytes, 2 * static_cast<double>(cache_bytes_)))),
      // Other cores share it.
      outgrows_last_cache_(network_bytes > static_cast<double>(sysconf(_SC_LEVEL3_CACHE_SIZE)) / 2),
      sweep_(memory_for(kernel, sweep_bytes_)) {}

void CacheFlusher::flush_caches(const Kernel& kernel, const std::vector<void*>& pointers) const {
  const Bytes sweep(static_cast<std::byte*>(sweep_.get()), sweep_bytes_);
  std::vector<Bytes> inputs;
  for (size_t i = 0; const Argument& argument : kernel.arguments) {
    const Bytes bytes(static_cast<std::byte*>(pointers[i++]), argument.bytes());
    if (is_filter(argument) && outgrows_last_cache_ && !kernel.module) flush(bytes);
    if (!is_filter(argument) && argument.role == Role::input) inputs.push_back(bytes);
  }
  if (kernel.module) {
    const auto read = [&](Bytes bytes) {
      const Bytes tail = bytes.last(std::min(bytes.size(), sweep.size() / 2));
      cuda::enqueue_copy(kernel.module->device(), sweep.data(), tail.data(), tail.size());
    };
    read(sweep);
    for (const Bytes input : inputs) read(input.last(std::min(input.size(), cache_bytes_ / 2)));
    return;
  }
  for_each_task(threads_, [&](int64_t task) {
    touch(sweep);
    for (const Bytes input : inputs) {
      const Bytes own = input.subspan(input.size() / threads_ * task, input.size() / threads_);
      touch(own.last(std::min(own.size(), cache_bytes_)));
    }
  });
}

}  // namespace cj::tune
