#include "compiler/llvm/arithmetic.h"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>

#include "compiler/llvm/dot_products.h"

namespace cj::llvm {
namespace {

using ir::Op;
using ir::Scalar;

Typed repeated(const std::string& element, int lanes, const std::string& literal) {
  return {vector_type(element, lanes),
          fmt::format("<{}>", fmt::join(std::vector(lanes, Typed{element, literal}), ", "))};
}

/// On vectors of one type.
struct Arithmetic {
  Typed intrinsic(const char* name, const std::vector<Typed>& operands) const {
    return out.call(vector_type(type), fmt::format("llvm.{}.v{}{}", name, type.lanes, name_of(type.scalar)), operands);
  }
  Typed compare(const char* predicate, const Typed& a, const Typed& b) const {
    return out.value(vector_type("i1", type.lanes), "fcmp {} {}, {}", predicate, a, b.name);
  }

  int fraction_bits() const { return type.scalar == Scalar::f64 ? 52 : 23; }
  /// From here on, every number is an integer.
  Typed least_whole() const { return constant(type, std::exp2(fraction_bits())); }
  /// Adding this leaves a biased exponent in the low bits.
  Typed exponent_bias() const { return constant(type, type.scalar == Scalar::f64 ? 0x1p52 + 1023 : 0x1p23 + 127); }
  std::string word() const { return type.scalar == Scalar::f64 ? "i64" : "i32"; }
  Typed bits(const Typed& value) const { return out.cast("bitcast", value, vector_type(word(), type.lanes)); }
  Typed shifted(const char* direction, const Typed& value) const {
    return out.binary(direction, bits(value), repeated(word(), type.lanes, std::to_string(fraction_bits())));
  }

  Typed power_of_two(const Typed& a) const {
    return out.cast("bitcast", shifted("shl", out.binary("fadd", a, exponent_bias())), a.type);
  }
  Typed exponent(const Typed& a) const {
    const Typed biased = shifted("lshr", a);
    return out.binary("fsub", out.cast("bitcast", out.binary("or", biased, bits(least_whole())), a.type),
                      exponent_bias());
  }
  Typed round_by_adding(const Typed& a) const {
    const Typed size = intrinsic("fabs", {a});
    const Typed whole =
        intrinsic("copysign", {out.binary("fsub", out.binary("fadd", size, least_whole()), least_whole()), a});
    return out.select(compare("olt", size, least_whole()), whole, a);
  }

  Writer& out;
  ir::Type type;
};

Typed pick_bytes(Writer& out, Isa isa, ir::Type type, const Typed& words, const Typed& picks) {
  if (isa == Isa::x86_64) fail(Fault::internal, "SSE2 cannot pick bytes");
  const bool is_arm = isa == Isa::aarch64;
  const char* const name = is_arm             ? "llvm.aarch64.neon.tbl1.v16i8"
                           : type.lanes == 16 ? "llvm.x86.avx512.pshuf.b.512"
                           : type.lanes == 8  ? "llvm.x86.avx2.pshuf.b"
                                              : "llvm.x86.ssse3.pshuf.b.128";
  const std::string bytes = vector_type("i8", 4 * type.lanes);
  const Typed table = out.cast("bitcast", words, bytes);
  // AArch64 gives 0 for all that is past the table.
  const Typed places =
      out.cast("bitcast", is_arm ? out.binary("and", picks, constant(type, 0x8f8f8f8f)) : picks, bytes);
  return out.cast("bitcast", out.call(bytes, name, {table, places}), words.type);
}

}  // namespace

std::string element_type(Scalar scalar) {
  if (!is_real(scalar) || is_half(scalar)) return fmt::format("i{}", 8 * bytes_of(scalar));
  return scalar == Scalar::f32 ? "float" : "double";
}

std::string vector_type(std::string_view element, int lanes) { return fmt::format("<{} x {}>", lanes, element); }

// Both real types are spelt with the bits of a double.
Typed constant(ir::Type type, double number) {
  if (type.scalar == Scalar::u32)
    return repeated("i32", type.lanes, std::to_string(static_cast<std::int32_t>(static_cast<int64_t>(number))));
  const auto bits = std::bit_cast<std::uint64_t>(type.scalar == Scalar::f32 ? static_cast<float>(number) : number);
  if (bits == 0) return {vector_type(type), "zeroinitializer"};
  return repeated(element_type(type.scalar), type.lanes, fmt::format("0x{:016X}", bits));
}

Typed compute(Writer& out, Isa isa, Op op, ir::Type type, const std::array<Typed, 4>& operands) {
  const Arithmetic on{out, type};
  const auto& [a, b, c, d] = operands;
  const bool is_sse2 = isa == Isa::x86_64;
  switch (op) {
    case Op::copy: return a;
    case Op::add: return out.binary(is_real(type.scalar) ? "fadd" : "add", a, b);
    case Op::subtract: return out.binary(is_real(type.scalar) ? "fsub" : "sub", a, b);
    case Op::multiply: return out.binary(is_real(type.scalar) ? "fmul" : "mul", a, b);
    case Op::bit_xor: return out.binary("xor", a, b);
    case Op::bit_and: return out.binary("and", a, b);
    case Op::shift_left: return out.binary("shl", a, b);
    case Op::pick_bytes: return pick_bytes(out, isa, type, a, b);
    case Op::dot_halves:
    case Op::dot_bytes:
    case Op::dot_signed_bytes:
    case Op::dot_bf16: return dot_product(out, isa, op, type, a, b, c);
    case Op::from_u32: return out.cast("sitofp", a, vector_type(type));
    case Op::shift_right: return out.binary("lshr", a, b);
    case Op::divide: return out.binary("fdiv", a, b);
    case Op::min: return out.select(on.compare("olt", a, b), a, b);
    case Op::max: return out.select(on.compare("ogt", a, b), a, b);
    case Op::multiply_add:
      return is_sse2 ? out.binary("fadd", c, out.binary("fmul", a, b)) : on.intrinsic("fma", {a, b, c});
    case Op::square_root: return on.intrinsic("sqrt", {a});
    case Op::round: return is_sse2 ? on.round_by_adding(a) : on.intrinsic("rint", {a});
    case Op::power_of_two: return on.power_of_two(a);
    case Op::exponent: return on.exponent(a);
    case Op::to_u32: return out.value(vector_type(type), "fptosi {} to {}", a, vector_type(type));
    case Op::select_less: return out.select(on.compare("olt", a, b), c, d);
    case Op::select_words:
      return out.select(out.value(vector_type("i1", type.lanes), "icmp slt {}, {}", a, b.name), c, d);
    case Op::select_equal: return out.select(on.compare("oeq", a, b), c, d);
    case Op::select_evicts: break;
  }
  const Typed is_greater = on.compare("ogt", a, b);
  return out.select(out.binary("or", is_greater, on.compare("uno", a, a)), c, d);
}

Typed shuffle(Writer& out, std::string_view element, const Typed& a, const Typed& b, const std::vector<int>& lanes) {
  return out.value(vector_type(element, static_cast<int>(lanes.size())), "shufflevector {}, {}, <{} x i32> <i32 {}>", a,
                   b, lanes.size(), fmt::join(lanes, ", i32 "));
}

}  // namespace cj::llvm
