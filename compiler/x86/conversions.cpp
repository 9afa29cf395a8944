#include "compiler/x86/conversions.h"

#include "compiler/x86/shuffles.h"

namespace cj::x86 {
namespace {

using ir::Scalar;

Instruction unary(Opcode opcode, ir::Type wider, Register source, int number = 0) {
  Instruction instruction = sized(opcode, wider);
  instruction.sources = from(source);
  instruction.number = number;
  return instruction;
}

Register convert(Writer& writer, Opcode opcode, ir::Type wider, Register source, int number = 0) {
  return writer.define(Bank::vector, unary(opcode, wider, source, number));
}

/// The second operand is a constant that repeats `pattern`.
Register with_constant(Writer& writer, Opcode opcode, ir::Type type, Register source,
                       const std::vector<std::uint32_t>& pattern) {
  Instruction instruction = unary(opcode, type, source);
  std::vector<std::uint32_t> words(instruction.bytes / 4);
  for (size_t i = 0; i < words.size(); ++i) words[i] = pattern[i % pattern.size()];
  instruction.memory = writer.constant(words);
  return writer.define(Bank::vector, instruction);
}

/// The low bits of each word.
Register cut_words(Writer& writer, bool avx512, int lanes, Register value, int bytes) {
  const ir::Type words{Scalar::u32, lanes};
  if (bytes == 4) return value;
  if (avx512) return convert(writer, bytes == 1 ? Opcode::words_to_bytes : Opcode::words_to_halves, words, value);
  using Words = std::vector<std::uint32_t>;
  const Register picked = with_constant(writer, Opcode::shuffle_bytes, words, value,
                                        bytes == 1 ? Words{0x0c080400} : Words{0x05040100, 0x0d0c0908});
  if (lanes <= 4) return picked;
  return select_shuffle(writer, false, picked, picked,
                        bytes == 1 ? Words{0, 4, 0, 0, 0, 0, 0, 0} : Words{0, 1, 4, 5, 0, 0, 0, 0});
}

/// The sum with this constant has the integer in its low bits.
Register to_long_integers(Writer& writer, ir::Type type, Register value) {
  for (const Opcode opcode : {Opcode::add, Opcode::subtract_integers}) {
    Instruction step = unary(opcode, type, value);
    step.memory = writer.constant(type, 0x1.8p52);
    value = writer.define(Bank::vector, step);
  }
  return value;
}

/// A bf16 is the upper half of an f32. Adding just under half a unit, and one more if the upper half is odd, rounds
/// it to the nearest even. That could turn a NaN into a number, so a NaN is only made quiet.
Register to_bf16(Writer& writer, bool avx512, ir::Type type, Register value) {
  constexpr int unordered = 3;
  const Register upper = convert(writer, Opcode::shift_right, type, value, 16);
  const Register odd = with_constant(writer, Opcode::bit_and, type, upper, {1});
  Instruction sum = unary(Opcode::add_words, type, with_constant(writer, Opcode::add_words, type, odd, {0x7fff}));
  sum.sources[1] = value;
  Instruction blend = unary(Opcode::blend_where, type, writer.define(Bank::vector, sum));
  blend.sources[1] = with_constant(writer, Opcode::bit_or, type, value, {0x400000});
  Instruction is_nan = unary(Opcode::compare, type, value, unordered);
  is_nan.sources[1] = value;
  avx512 ? writer.append(is_nan) : void(blend.sources[2] = writer.define(Bank::vector, is_nan));
  const Register rounded = writer.define(Bank::vector, blend);
  if (avx512)
    return convert(writer, Opcode::words_to_halves, type, convert(writer, Opcode::shift_right, type, rounded, 16));
  const Register picked = with_constant(writer, Opcode::shuffle_bytes, type, rounded, {0x07060302, 0x0f0e0b0a});
  return type.lanes <= 4 ? picked : select_shuffle(writer, false, picked, picked, {0, 1, 4, 5, 0, 0, 0, 0});
}

/// From elements that are narrower than words. It reads a whole vector of them from memory itself.
Instruction extended(Writer& writer, const Instruction& load, Scalar stored, int lanes) {
  Instruction wide = sized(stored == Scalar::u8    ? Opcode::bytes_to_words
                           : stored == Scalar::s8  ? Opcode::signed_bytes_to_words
                           : stored == Scalar::s16 ? Opcode::signed_halves_to_words
                           : stored == Scalar::f16 ? Opcode::from_f16
                                                   : Opcode::halves_to_words,
                           {Scalar::f32, lanes});
  if (load.opcode == Opcode::load && 4 / bytes_of(stored) * load.bytes == wide.bytes) {
    wide.memory = load.memory;
  } else {
    wide.sources = from(writer.define(Bank::vector, load));
  }
  return stored != Scalar::bf16
             ? wide
             : unary(Opcode::shift_left, {Scalar::f32, lanes}, writer.define(Bank::vector, wide), 16);
}

}  // namespace

Instruction widen(Writer& writer, const Instruction& load, Scalar stored, ir::Type type) {
  const Instruction words = bytes_of(stored) < 4 ? extended(writer, load, stored, type.lanes) : load;
  if (type.scalar == Scalar::u32 || (is_real(stored) && type.scalar == Scalar::f32)) return words;
  return unary(is_real(stored) ? Opcode::to_double : Opcode::from_words, type, writer.define(Bank::vector, words));
}

Register narrow(Writer& writer, bool avx512, Register value, ir::Type type, Scalar stored) {
  if (stored == Scalar::i64) return to_long_integers(writer, type, value);
  if (!is_real(stored)) {
    if (is_real(type.scalar)) value = convert(writer, Opcode::to_words, type, value);
    return cut_words(writer, avx512, type.lanes, value, bytes_of(stored));
  }
  const ir::Type floats{Scalar::f32, type.lanes};
  if (type != floats) value = convert(writer, Opcode::to_single, type, value);
  if (stored == Scalar::f16) return convert(writer, Opcode::to_f16, floats, value);
  return stored == Scalar::bf16 ? to_bf16(writer, avx512, floats, value) : value;
}

}  // namespace cj::x86
