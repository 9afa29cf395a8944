#include "runtime/tools/aot/detection.h"

namespace cj::aot {
namespace {

using llvm::integer;
using llvm::Typed;
using llvm::Writer;

/// A processor's features are a byte for each AVX instruction set: a bit for the set, and then its extensions.
constexpr std::int32_t bits_of(Isa isa, Extensions extensions = Extensions::none) {
  return (1 | static_cast<std::int32_t>(extensions) << 1) << (isa == Isa::avx512 ? 8 : 0);
}

Typed has_all(Writer& out, const Typed& word, std::uint32_t bits) {
  const auto mask = static_cast<std::int32_t>(bits);
  return out.value("i1", "icmp eq {}, {}", out.value(word.type, "and {}, {}", word, mask), mask);
}

void write_questions(Writer& out, bool wants_tiles) {
  const auto cpuid = [&](int leaf, int answer, int subleaf = 0) {
    const Typed all = out.value(
        "{i32, i32, i32, i32}",
        R"(call {{i32, i32, i32, i32}} asm sideeffect "cpuid", "={{ax}},={{bx}},={{cx}},={{dx}},0,2"(i32 {}, i32 {}))",
        leaf, subleaf);
    return out.value("i32", "extractvalue {}, {}", all, answer);
  };
  Typed found = integer(0, "i32");
  const auto stop_unless = [&](const Typed& word, std::uint32_t bits) {
    out.return_if(out.value("i1", "xor {}, true", has_all(out, word, bits)), found);
  };
  const auto add_if = [&](const Typed& holds, std::int32_t features) {
    found = out.select(holds, out.binary("or", found, integer(features, "i32")), found);
  };
  constexpr int eax = 0, ebx = 1, ecx = 2, edx = 3, extended_features = 7;
  constexpr std::uint32_t fma = 1U << 12, osxsave = 1U << 27, avx = 1U << 28, f16c = 1U << 29, avx2 = 1U << 5;
  constexpr std::uint32_t avx512_f_dq_bw_vl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
  constexpr std::uint32_t avx512_vnni = 1U << 11, avx_vnni = 1U << 4, avx512_bf16 = 1U << 5;
  constexpr std::uint32_t saves_ymm = 0x6, saves_zmm = 0xe6;  // the operating system does
  out.return_if(out.value("i1", "icmp ult {}, {}", cpuid(0, eax), extended_features), found);
  stop_unless(cpuid(1, ecx), fma | osxsave | avx | f16c);
  const Typed saved = out.value("i32", R"(call i32 asm sideeffect "xgetbv", "={{ax}},{{cx}},~{{dx}}"(i32 0))");
  const Typed features = cpuid(extended_features, ebx),
              later = cpuid(extended_features, eax, 1);  // 0 if there are none
  stop_unless(saved, saves_ymm);
  stop_unless(features, avx2);
  found = integer(bits_of(Isa::avx2), "i32");
  add_if(has_all(out, later, avx_vnni), bits_of(Isa::avx2, Extensions::byte_dots));
  stop_unless(saved, saves_zmm);
  stop_unless(features, avx512_f_dq_bw_vl);
  found = out.binary("or", found, integer(bits_of(Isa::avx512), "i32"));
  add_if(has_all(out, cpuid(extended_features, ecx), avx512_vnni), bits_of(Isa::avx512, Extensions::byte_dots));
  add_if(has_all(out, later, avx512_bf16), bits_of(Isa::avx512, Extensions::bf16_dots));
  if (wants_tiles) {
    constexpr std::uint32_t amx_bf16_tile_int8 = 1U << 22 | 1U << 24 | 1U << 25;
    constexpr int arch_prctl = 158, request_permission = 0x1023, tile_data = 18;
    stop_unless(cpuid(extended_features, edx), amx_bf16_tile_int8);
    const Typed refusal = out.value(
        "i64",
        R"(call i64 asm sideeffect "syscall", "={{ax}},0,{{di}},{{si}},~{{cx}},~{{r11}}"(i64 {}, i64 {}, i64 {}))",
        arch_prctl, request_permission, tile_data);
    add_if(out.value("i1", "icmp eq {}, 0", refusal), bits_of(Isa::avx512, Extensions::tiles));
  }
  out.line("ret {}", found);
}

}  // namespace

// It asks once, since a virtual machine traps CPUID.
void write_detection(Writer& out, const Options& best) {
  if (!is_avx(best.cpu_isa)) return;
  out.function("internal i32 @ask.cpu() nounwind",
               [&] { write_questions(out, includes(best.target.extensions, Extensions::tiles)); });
  out.global("@known.features = internal global i32 -1");
  out.function("internal i32 @cpu.features() nounwind", [&] {
    const Typed known = out.value("i32", "load atomic i32, ptr @known.features monotonic, align 4");
    out.return_if(out.value("i1", "icmp sge {}, 0", known), known);
    const Typed asked = out.value("i32", "call i32 @ask.cpu()");
    out.line("store atomic {}, ptr @known.features monotonic, align 4", asked);
    out.line("ret {}", asked);
  });
}

Typed runs(Writer& out, const Options& target) {
  if (is_avx(target.cpu_isa))
    return has_all(out, out.value("i32", "call i32 @cpu.features()"),
                   bits_of(target.cpu_isa, target.target.extensions));
  if (target.target.extensions == Extensions::none) return {"i1", "true"};
  constexpr int hardware_capabilities = 16, dot_product = 1 << 20;  // Linux's on AArch64
  return has_all(out, out.call("i64", "getauxval", {integer(hardware_capabilities)}), dot_product);
}

}  // namespace cj::aot
