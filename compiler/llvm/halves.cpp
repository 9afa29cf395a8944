#include "compiler/llvm/halves.h"

#include "compiler/llvm/arithmetic.h"

namespace cj::llvm {
namespace {

using ir::Scalar;

constexpr std::uint32_t f32_infinity = 0x7f800000, f16_infinity = 0x7c00, f16_least_normal = 0x400;
constexpr std::uint32_t extra_bits = 13;                  // of the fraction, that f32 has over f16
constexpr std::uint32_t extra_bias = (127U - 15) << 23U;  // of the exponent

/// Works on the bits of f32, in vectors of 32-bit integers.
struct Words {
  Typed number(std::uint32_t word) const { return constant({Scalar::u32, lanes}, word); }
  Typed apply(const char* instruction, const Typed& a, const Typed& b) const { return out.binary(instruction, a, b); }
  Typed apply(const char* instruction, const Typed& a, std::uint32_t b) const {
    return apply(instruction, a, number(b));
  }
  Typed if_below(const Typed& a, std::uint32_t limit, const Typed& then, const Typed& otherwise) const {
    const Typed is_below = out.value(vector_type("i1", lanes), "icmp ult {}, {}", a, number(limit).name);
    return out.select(is_below, then, otherwise);
  }
  Typed cast(const char* instruction, const Typed& value, const char* element) const {
    return out.cast(instruction, value, vector_type(element, lanes));
  }

  /// Drops `count` bits. Adding just under half a unit, and one more to an odd result, sends ties to even.
  Typed shift_rounded(const Typed& bits, std::uint32_t count) const {
    const Typed odd = apply("and", apply("lshr", bits, count), 1);
    return apply("lshr", apply("add", apply("add", bits, (1U << (count - 1)) - 1), odd), count);
  }

  Typed to_bf16(const Typed& bits) const {
    const Typed quiet_nan = apply("or", apply("lshr", bits, 16), 0x40);
    return if_below(apply("and", bits, 0x7fffffff), f32_infinity + 1, shift_rounded(bits, 16), quiet_nan);
  }

  Typed from_f16(const Typed& bits) const {
    const Typed size = apply("and", bits, 0x7fff), moved = apply("shl", size, extra_bits);
    const Typed subnormal = apply("fmul", cast("sitofp", size, "float"), constant({Scalar::f32, lanes}, 0x1p-24));
    const Typed large = if_below(size, f16_infinity, apply("add", moved, extra_bias), apply("or", moved, f32_infinity));
    const Typed magnitude = if_below(size, f16_least_normal, cast("bitcast", subnormal, "i32"), large);
    return apply("or", magnitude, apply("shl", apply("and", bits, 0x8000), 16));
  }

  Typed to_f16(const Typed& bits) const {
    constexpr std::uint32_t one_half = 0x3f000000;  // its last place is worth 2^-24, as is that of a subnormal f16
    const Typed size = apply("and", bits, 0x7fffffff);
    const Typed sum = apply("fadd", cast("bitcast", size, "float"), constant({Scalar::f32, lanes}, 0.5));
    const Typed subnormal = apply("sub", cast("bitcast", sum, "i32"), one_half);
    const Typed normal = shift_rounded(apply("sub", size, extra_bias), extra_bits);
    const Typed finite = if_below(size, extra_bias + (f16_least_normal << extra_bits), subnormal, normal);
    const Typed beyond = if_below(size, f32_infinity + 1, number(f16_infinity), number(f16_infinity + 0x200));
    const Typed magnitude = if_below(size, extra_bias + (f16_infinity << extra_bits), finite, beyond);
    return apply("or", magnitude, apply("and", apply("lshr", bits, 16), 0x8000));
  }

  Writer& out;
  int lanes;
};

/// SSE2 has no instruction for f16, and only recent processors have one for bf16. For AArch64, LLVM 19 crashes on
/// vectors of f16 that are shorter than NEON's.
bool has_instructions(Isa isa, ir::Type halves) {
  return halves.scalar == Scalar::f16 && isa != Isa::x86_64 && (isa != Isa::aarch64 || halves.lanes >= 4);
}

}  // namespace

Typed from_halves(Writer& out, Isa isa, ir::Type halves, const Typed& bits) {
  const Words on{out, halves.lanes};
  if (has_instructions(isa, halves)) return on.cast("fpext", on.cast("bitcast", bits, "half"), "float");
  const Typed wide = on.cast("zext", bits, "i32");
  return on.cast("bitcast", halves.scalar == Scalar::f16 ? on.from_f16(wide) : on.apply("shl", wide, 16), "float");
}

Typed to_halves(Writer& out, Isa isa, ir::Type halves, const Typed& floats) {
  const Words on{out, halves.lanes};
  if (has_instructions(isa, halves)) return on.cast("bitcast", on.cast("fptrunc", floats, "half"), "i16");
  const Typed bits = on.cast("bitcast", floats, "i32");
  return on.cast("trunc", halves.scalar == Scalar::f16 ? on.to_f16(bits) : on.to_bf16(bits), "i16");
}

}  // namespace cj::llvm
