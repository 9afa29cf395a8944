// The processors that code is generated for, and the one that this process runs on.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "compiler/target/target.h"

namespace cj {

/// Each of the first three includes those before it.
enum class Isa {
  x86_64,   // SSE2
  avx2,     // with FMA
  avx512,   // F, BW, DQ and VL
  aarch64,  // NEON
  none,
};
inline constexpr std::array<std::string_view, 4> isa_names{"x86-64", "avx2", "avx512", "aarch64"};
constexpr std::string_view name_of(Isa isa) { return isa_names.at(static_cast<size_t>(isa)); }
constexpr bool is_avx(Isa isa) { return isa == Isa::avx2 || isa == Isa::avx512; }

/// By their bits.
inline constexpr std::array<std::string_view, 4> extension_names{"vnni", "bf16", "dotprod", "amx"};
/// Each name after a plus sign, as they follow that of an instruction set.
std::string spell(Extensions extensions);
/// Those that an instruction set may have.
constexpr Extensions extensions_of(Isa isa) {
  return std::array{Extensions::none, Extensions::byte_dots,
                    Extensions::byte_dots | Extensions::bf16_dots | Extensions::tiles, Extensions::signed_byte_dots,
                    Extensions::none}[static_cast<size_t>(isa)];
}

struct Cpu {
  std::string name;
  Isa best = Isa::none;
  // Data caches of one core.
  std::int64_t l1_bytes = Target().l1_bytes, l1_ways = Target().l1_ways, l2_bytes = Target().l2_bytes;
  bool halves_avx512 = false;   // its units are 256 bits wide
  bool has_distant_l3 = false;  // that dozens of cores share, as in Intel's servers
  std::string family = name;    // a known processor with the same core, or else the maker's numbers
  std::array<Extensions, isa_names.size()> extensions{};  // by instruction set; known only of the host

  bool runs(Isa isa) const { return isa == best || (best <= Isa::avx512 && isa < best); }
};

const Cpu& host();
/// Asks Linux to let this process use the host's tiles, which makes signals need larger stacks from then on.
bool request_tiles();
/// The first is `generic`.
std::span<const Cpu> known_cpus();

/// The registers of `isa`, with the caches of `cpu`.
Target target_for(Isa isa, const Cpu& cpu);

}  // namespace cj
