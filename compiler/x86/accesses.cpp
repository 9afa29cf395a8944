#include "compiler/x86/accesses.h"

#include <algorithm>
#include <bit>

#include "compiler/target/target.h"
#include "compiler/x86/conversions.h"
#include "compiler/x86/shuffles.h"

namespace cj::x86 {
namespace {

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

/// Whether the last element is half of a 32-bit lane.
bool ends_in_a_half(const Access& access) { return ir::bytes_of(access.stored) == 2 && access.count % 2 != 0; }

Instruction with_masked_halves(Opcode opcode, const Access& access) {
  Instruction instruction = in_memory(opcode, access);
  instruction.number = (1 << access.count) - 1;
  return instruction;
}

/// The elements as they are stored.
Instruction load_elements(Writer& writer, bool avx512, const Access& access, bool broadcast) {
  if (broadcast || access.type.lanes == 1) {
    return in_memory(is_8_bit(access.stored)            ? Opcode::broadcast_byte
                     : ir::bytes_of(access.stored) == 2 ? Opcode::broadcast_half
                                                        : Opcode::broadcast,
                     access);
  }
  if (avx512 && ends_in_a_half(access)) return with_masked_halves(Opcode::load_halves, access);
  const auto bytes = static_cast<unsigned>(access.count * ir::bytes_of(access.stored));
  Instruction last = load_words(writer, avx512, in_memory(Opcode::load, access), bytes / 4);
  for (unsigned byte = bytes / 4 * 4; byte < bytes; ++byte) {
    last = {.opcode = Opcode::load_byte,
            .bytes = xmm_bytes,
            .sources = from(writer.define(Bank::vector, last)),
            .memory = shifted(access.memory, byte),
            .number = byte};
  }
  return last;
}

}  // namespace

Instruction select_load(Writer& writer, bool avx512, const Access& access, bool broadcast) {
  const Instruction load = load_elements(writer, avx512, access, broadcast);
  return access.stored == access.type.scalar ? load : widen(writer, load, access.stored, access.type);
}

void select_store(Writer& writer, bool avx512, const Access& access, Register value) {
  if (access.stored != access.type.scalar) value = narrow(writer, avx512, value, access.type, access.stored);
  if (avx512 && ends_in_a_half(access)) {
    Instruction store = with_masked_halves(Opcode::store_halves, access);
    store.sources = from(value);
    return writer.append(store);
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
