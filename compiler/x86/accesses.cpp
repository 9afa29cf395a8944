#include "compiler/x86/accesses.h"

#include <algorithm>
#include <bit>

#include "compiler/target/target.h"
#include "compiler/x86/shuffles.h"

namespace cj::x86 {
namespace {

using ir::Scalar;

Memory shifted(Memory memory, unsigned bytes) {
  memory.displacement += static_cast<std::int32_t>(bytes);
  return memory;
}

/// `load` gives the place and the width of the register.
Instruction load_words(Writer& writer, bool avx512, Instruction load, unsigned words) {
  if (words == 0) return {.opcode = Opcode::zero, .bytes = load.bytes};
  if (std::has_single_bit(words)) {
    load.bytes = static_cast<std::uint8_t>(4 * words);  // a narrower load clears the rest
    return load;
  }
  load.opcode = Opcode::load_masked;
  load.number = (1 << words) - 1;
  if (!avx512) {
    std::vector<std::uint32_t> mask(load.bytes / 4);
    std::fill_n(mask.begin(), words, ~0U);
    load.sources = from(writer.load_constant(mask));
  }
  return load;
}

void store_words(Writer& writer, bool avx512, Instruction store, unsigned words) {
  if (avx512 && !std::has_single_bit(words)) {
    store.opcode = Opcode::store_masked;
    store.number = (1 << words) - 1;
    return writer.append(store);
  }
  // AVX2's masked store is microcoded on AMD processors, so a tail goes in narrower stores.
  while (true) {
    const unsigned piece = std::bit_floor(words);
    store.bytes = static_cast<std::uint8_t>(4 * piece);
    writer.append(store);
    words -= piece;
    if (words == 0) return;
    std::vector<std::uint32_t> rest(std::max(2 * piece, 4U));
    for (size_t i = 0; i < rest.size(); ++i) rest[i] = (i + piece) % rest.size();
    store.sources[0] = select_shuffle(writer, false, store.sources[0], store.sources[0], rest);
    store.memory = shifted(store.memory, 4 * piece);
  }
}

/// The same lanes as they lie in memory.
Instruction in_memory(Opcode opcode, const Access& access) {
  Instruction instruction = sized(opcode, {access.stored, access.type.lanes});
  instruction.memory = access.memory;
  return instruction;
}

Register convert(Writer& writer, Opcode opcode, ir::Type wider, Register source) {
  Instruction instruction = sized(opcode, wider);
  instruction.sources = from(source);
  return writer.define(Bank::vector, instruction);
}

Register to_bytes(Writer& writer, bool avx512, ir::Type type, Register value) {
  const ir::Type words{Scalar::f32, type.lanes};
  const Register integers = convert(writer, Opcode::to_words, type, value);
  if (avx512) return convert(writer, Opcode::words_to_bytes, words, integers);
  Instruction pick = sized(Opcode::shuffle_bytes, words);
  pick.sources = from(integers);
  pick.memory = writer.constant(std::vector<std::uint32_t>(pick.bytes / 4, 0x0c080400));
  const Register picked = writer.define(Bank::vector, pick);
  return type.lanes <= 4 ? picked : select_shuffle(writer, false, picked, picked, {0, 4, 0, 0, 0, 0, 0, 0});
}

/// The sum with this constant has the integer in its low bits.
Register to_long_integers(Writer& writer, ir::Type type, Register value) {
  for (const Opcode opcode : {Opcode::add, Opcode::subtract_integers}) {
    Instruction step = sized(opcode, type);
    step.sources = from(value);
    step.memory = writer.constant(type, 0x1.8p52);
    value = writer.define(Bank::vector, step);
  }
  return value;
}

}  // namespace

Instruction select_load(Writer& writer, bool avx512, const Access& access, bool broadcast) {
  const auto bytes = static_cast<unsigned>(access.count * ir::bytes_of(access.stored));
  Instruction last = in_memory(Opcode::load, access);
  if (broadcast || access.type.lanes == 1) {
    last.opcode = access.stored == Scalar::u8 ? Opcode::broadcast_byte : Opcode::broadcast;
  } else {
    last = load_words(writer, avx512, last, bytes / 4);
    for (unsigned byte = bytes / 4 * 4; byte < bytes; ++byte) {
      last = {.opcode = Opcode::load_byte,
              .bytes = xmm_bytes,
              .sources = from(writer.define(Bank::vector, last)),
              .memory = shifted(access.memory, byte),
              .number = byte};
    }
  }
  if (access.stored == access.type.scalar) return last;

  Register narrow = writer.define(Bank::vector, last);
  const bool is_byte = access.stored == Scalar::u8;
  if (is_byte) narrow = convert(writer, Opcode::bytes_to_words, {Scalar::f32, access.type.lanes}, narrow);
  last = sized(is_byte ? Opcode::from_words : Opcode::to_double, access.type);
  last.sources = from(narrow);
  return last;
}

void select_store(Writer& writer, bool avx512, const Access& access, Register value) {
  if (access.stored == Scalar::u8) {
    value = to_bytes(writer, avx512, access.type, value);
  } else if (access.stored == Scalar::i64) {
    value = to_long_integers(writer, access.type, value);
  } else if (access.stored != access.type.scalar) {
    value = convert(writer, Opcode::to_single, access.type, value);
  }
  const auto bytes = static_cast<unsigned>(access.count * ir::bytes_of(access.stored));
  // Part of a line would have to be merged with the rest in memory.
  const bool is_streamed = access.is_streamed && bytes == cache_line_bytes;
  Instruction store = in_memory(is_streamed ? Opcode::store_streamed : Opcode::store, access);
  store.sources = from(value);
  if (bytes >= 4) store_words(writer, avx512, store, bytes / 4);
  for (unsigned byte = bytes / 4 * 4; byte < bytes; ++byte) {
    writer.append({.opcode = Opcode::store_byte,
                   .bytes = xmm_bytes,
                   .sources = from(value),
                   .memory = shifted(access.memory, byte),
                   .number = byte});
  }
}

}  // namespace cj::x86
