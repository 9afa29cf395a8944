#include "compiler/x86/host.h"

#include <cpuid.h>
#include <unistd.h>

#include <array>

namespace cj::x86 {
namespace {

std::string brand_name() {
  constexpr unsigned first_leaf = 0x80000002;
  std::array<unsigned, 13> words{};  // the last one ends the string
  for (size_t i = 0; i < 12; i += 4) {
    __get_cpuid(first_leaf + i / 4, &words[i], &words[i + 1], &words[i + 2], &words[i + 3]);
  }
  const std::string name = reinterpret_cast<const char*>(words.data());
  const size_t first = name.find_first_not_of(' ');
  return first == std::string::npos ? "unknown" : name.substr(first, name.find_last_not_of(' ') + 1 - first);
}

Host detect() {
  __builtin_cpu_init();
  Host found;
  found.name = brand_name();
  found.has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  found.has_avx512 = found.has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  found.halves_avx512 = __builtin_cpu_is("amdfam19h");
  const auto ask = [](int key, std::int64_t& answer) {
    if (const long reported = sysconf(key); reported > 0) answer = reported;
  };
  ask(_SC_LEVEL1_DCACHE_SIZE, found.caches.l1_bytes);
  ask(_SC_LEVEL1_DCACHE_ASSOC, found.caches.l1_ways);
  ask(_SC_LEVEL2_CACHE_SIZE, found.caches.l2_bytes);
  return found;
}

}  // namespace

const Host& host() {
  static const Host detected = detect();
  return detected;
}

}  // namespace cj::x86
