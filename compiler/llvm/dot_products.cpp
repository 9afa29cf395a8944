// LLVM does not find these instructions by itself, so they are intrinsics. The signatures are LLVM 15's, which later
// releases convert as they read them.
#include "compiler/llvm/dot_products.h"

#include "compiler/llvm/arithmetic.h"

namespace cj::llvm {
namespace {

using ir::Op;

/// The first lanes of a vector, or the vector repeated.
Typed resized(Writer& out, const Typed& value, ir::Type type, int lanes) {
  if (lanes == type.lanes) return value;
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) picks[lane] = lane % type.lanes;
  return shuffle(out, element_type(type.scalar), value, value, picks);
}

/// Of whole registers.
Typed intrinsic(Writer& out, Isa isa, Op op, int lanes, const Typed& a, const Typed& b, const Typed& sum) {
  const int bits = 32 * lanes;
  const auto as = [&](const char* element, int in_word, const Typed& words) {
    return out.cast("bitcast", words, vector_type(element, lanes * in_word));
  };
  if (op == Op::dot_bytes) return out.call(sum.type, fmt::format("llvm.x86.avx512.vpdpbusd.{}", bits), {sum, a, b});
  if (op == Op::dot_bf16) return out.call(sum.type, fmt::format("llvm.x86.avx512bf16.dpbf16ps.{}", bits), {sum, a, b});
  if (op == Op::dot_signed_bytes)
    return out.call(sum.type, "llvm.aarch64.neon.sdot.v4i32.v16i8", {sum, as("i8", 4, a), as("i8", 4, b)});
  if (isa != Isa::aarch64) {
    const char* const name = bits == 512   ? "llvm.x86.avx512.pmaddw.d.512"
                             : bits == 256 ? "llvm.x86.avx2.pmadd.wd"
                                           : "llvm.x86.sse2.pmadd.wd";
    return out.binary("add", sum, out.call(sum.type, name, {as("i16", 2, a), as("i16", 2, b)}));
  }
  const auto widened = [&](const Typed& words) {
    return out.cast("sext", as("i16", 2, words), vector_type("i32", 2 * lanes));
  };
  const Typed first = widened(a), products = out.binary("mul", first, widened(b));
  const Typed even = shuffle(out, "i32", products, products, {0, 2, 4, 6});
  return out.binary("add", sum, out.binary("add", even, shuffle(out, "i32", products, products, {1, 3, 5, 7})));
}

}  // namespace

Typed dot_product(Writer& out, Isa isa, Op op, ir::Type type, const Typed& a, const Typed& b, const Typed& sum) {
  const int lanes = std::max(type.lanes, 4);
  const ir::Type words{ir::Scalar::u32, type.lanes};
  const std::array operands{resized(out, a, words, lanes), resized(out, b, words, lanes),
                            resized(out, sum, type, lanes)};
  return resized(out, intrinsic(out, isa, op, lanes, operands[0], operands[1], operands[2]), {type.scalar, lanes},
                 type.lanes);
}

const char* feature_for(Isa isa, Op op) {
  if (op == Op::dot_bytes) return isa == Isa::avx512 ? ",+avx512vnni" : ",+avxvnni";
  return op == Op::dot_bf16 ? ",+avx512bf16" : op == Op::dot_signed_bytes ? ",+dotprod" : "";
}

}  // namespace cj::llvm
