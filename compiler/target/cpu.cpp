#include "compiler/target/cpu.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace cj {
namespace {

#ifdef __x86_64__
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

/// `signature` is CPUID's, with the family and the model.
std::string family_of(unsigned signature, bool has_avx512) {
  const unsigned family = (signature >> 8 & 15) + (signature >> 20 & 255),
                 model = (signature >> 4 & 15) | (signature >> 12 & 240);
  if (family == 0x17 && model >= 0x30) return "zen2";
  if (family == 0x19) return has_avx512 ? "zen4" : "zen3";
  if (family == 0x1a) return "zen5";
  if (__builtin_cpu_is("haswell") || __builtin_cpu_is("broadwell")) return "haswell";
  if (__builtin_cpu_is("skylake")) return "skylake";
  if (__builtin_cpu_is("alderlake")) return "alderlake";
  if (family == 6 && model == 0x55) return "skylake-server";
  if (__builtin_cpu_is("icelake-server")) return "icelake-server";
  if (family == 6 && (model == 0x8f || model == 0xcf)) return "sapphirerapids";
  return "family" + std::to_string(family) + "-model" + std::to_string(model);
}

Extensions where(bool holds, Extensions extensions) { return holds ? extensions : Extensions::none; }

Cpu identify() {
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (ecx & bit_F16C) != 0;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  const unsigned signature = eax;
  constexpr unsigned avx_vnni = 1U << 4;
  const bool has_avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & avx_vnni) != 0;
  constexpr unsigned amx_bf16_tile_int8 = 1U << 22 | 1U << 24 | 1U << 25;
  const bool has_amx = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (~edx & amx_bf16_tile_int8) == 0;
  return {.name = brand_name(),
          .best = !has_avx2    ? Isa::x86_64
                  : has_avx512 ? Isa::avx512
                               : Isa::avx2,
          .halves_avx512 = __builtin_cpu_is("amdfam19h") != 0,
          .has_distant_l3 = has_avx512 && __builtin_cpu_is("intel"),
          .family = family_of(signature, has_avx512),
          .extensions = {Extensions::none, where(has_avx_vnni, Extensions::byte_dots),
                         where(__builtin_cpu_supports("avx512vnni"), Extensions::byte_dots) |
                             where(__builtin_cpu_supports("avx512bf16"), Extensions::bf16_dots) |
                             where(has_amx, Extensions::tiles)}};
}
#elif defined(__AARCH64EL__)
Cpu identify() {
  Cpu cpu{"AArch64", Isa::aarch64};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) cpu.extensions.back() = Extensions::signed_byte_dots;
  return cpu;
}
#else
Cpu identify() { return {"neither x86-64 nor AArch64"}; }
#endif

Cpu detect() {
  Cpu found = identify();
  const auto ask = [](int key, std::int64_t& answer) {
    if (const long reported = sysconf(key); reported > 0) answer = reported;
  };
  ask(_SC_LEVEL1_DCACHE_SIZE, found.l1_bytes);
  ask(_SC_LEVEL1_DCACHE_ASSOC, found.l1_ways);
  ask(_SC_LEVEL2_CACHE_SIZE, found.l2_bytes);
  return found;
}

}  // namespace

std::string spell(Extensions extensions) {
  std::string text;
  for (size_t bit = 0; bit < extension_names.size(); ++bit) {
    if (includes(extensions, static_cast<Extensions>(1U << bit))) text.append("+").append(extension_names[bit]);
  }
  return text;
}

const Cpu& host() {
  static const auto* const detected = new Cpu(detect());  // exit handlers may still compile
  return *detected;
}

bool request_tiles() {
#ifdef __x86_64__
  constexpr int request_permission = 0x1023, tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

// From the makers' manuals. Where a core comes with several sizes of cache, this is the commonest.
std::span<const Cpu> known_cpus() {
  constexpr std::int64_t kib = 1024;
  static const auto* const all =
      new std::vector<Cpu>{// exit handlers may still compile
                           {"generic"},
                           {"haswell", Isa::avx2, 32 * kib, 8, 256 * kib},
                           {"skylake", Isa::avx2, 32 * kib, 8, 256 * kib},
                           {"alderlake", Isa::avx2, 48 * kib, 12, 1280 * kib},
                           {"skylake-server", Isa::avx512, 32 * kib, 8, 1024 * kib, false, true},
                           {"icelake-server", Isa::avx512, 48 * kib, 12, 1280 * kib, false, true},
                           {"sapphirerapids", Isa::avx512, 48 * kib, 12, 2048 * kib, false, true},
                           {"zen2", Isa::avx2, 32 * kib, 8, 512 * kib},
                           {"zen3", Isa::avx2, 32 * kib, 8, 512 * kib},
                           {"zen4", Isa::avx512, 32 * kib, 8, 1024 * kib, true},
                           {"zen5", Isa::avx512, 48 * kib, 12, 1024 * kib},
                           {"cortex-a76", Isa::aarch64, 64 * kib, 4, 512 * kib},
                           {"cortex-a78", Isa::aarch64, 64 * kib, 4, 256 * kib},
                           {"neoverse-n1", Isa::aarch64, 64 * kib, 4, 1024 * kib},
                           {"neoverse-v1", Isa::aarch64, 64 * kib, 4, 1024 * kib},
                           {"neoverse-v2", Isa::aarch64, 64 * kib, 4, 2048 * kib}};
  return *all;
}

Target target_for(Isa isa, const Cpu& cpu) {
  // Without a fused multiply-add, one of SSE's sixteen registers goes to the product.
  Target target = isa == Isa::avx512 ? avx512_target()
                  : isa == Isa::avx2 ? avx2_target()
                                     : Target{.vector_bytes = 16, .vector_registers = isa == Isa::aarch64 ? 32 : 15};
  target.vector_passes = isa == Isa::avx512 && cpu.halves_avx512 ? 2 : 1;
  target.picks_bytes = isa != Isa::x86_64;
  target.l1_bytes = cpu.l1_bytes;
  target.l1_ways = cpu.l1_ways;
  target.l2_bytes = cpu.l2_bytes;
  target.has_distant_l3 = cpu.has_distant_l3;
  if (cpu.has_distant_l3) target.l3_share_bytes = 4 << 20;
  return target;
}

}  // namespace cj
