#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "compiler/ir/walk.h"
#include "compiler/x86/indexing.h"
#include "compiler/x86/shuffles.h"
#include "compiler/x86/x86.h"

namespace cj::x86 {
namespace {

using namespace ir;

constexpr int xmm_bytes = 16;

class Selector {
 public:
  Selector(const Program& program, const Stage& stage, const Target& target)
      : program_(program),
        target_(target),
        indexing_(program, stage, writer_),
        registers_(program.types.size(), no_register),
        reads_(program.types.size()) {
    walk(stage.body, [&](const Statement& statement) {
      for (const ValueId operand : operands_of(statement)) ++reads_[static_cast<int>(operand)];
    });
    select(stage.body);
  }

  Function finish() && { return std::move(writer_).finish(); }

 private:
  Register register_of(ValueId value) {
    Register& assigned = registers_[static_cast<int>(value)];
    if (assigned == no_register) assigned = writer_.new_register(Bank::vector);
    return assigned;
  }

  /// An instruction as wide as `value`. Types under 128 bits leave the rest of a register unused.
  Instruction sized(Opcode opcode, ValueId value) const {
    const Type type = program_[value];
    const int bytes = type.lanes * bytes_of(type.scalar);
    if (bytes > target_.vector_bytes) fail(Fault::internal, "a vector of {} bytes is wider than the target's", bytes);
    return {.opcode = opcode,
            .bytes = static_cast<std::uint8_t>(std::max(bytes, xmm_bytes)),
            .is_double = type.scalar == Scalar::f64};
  }

  void assign(ValueId result, Instruction instruction) {
    instruction.result = register_of(result);
    writer_.append(instruction);
  }

  /// The last instruction, if it computes a value that only the present statement reads.
  Instruction* sole_producer(ValueId value) {
    Instruction* last = writer_.last();
    return last && last->result == register_of(value) && reads_[static_cast<int>(value)] == 1 ? last : nullptr;
  }

  /// Takes back the load of `value`, if it can be the next instruction's memory operand instead.
  std::optional<Memory> fold(ValueId value) {
    const Instruction* load = sole_producer(value);
    if (!load) return std::nullopt;
    Memory memory = load->memory;
    memory.broadcast = load->opcode == Opcode::broadcast && target_.broadcast_operands;
    if (!memory.broadcast && (load->opcode != Opcode::load || load->bytes < sized(Opcode::load, value).bytes)) {
      return std::nullopt;
    }
    writer_.drop_last();
    return memory;
  }

  Memory constant(ValueId model, double number) {
    const Instruction shape = sized(Opcode::load, model);
    const auto halves = std::bit_cast<std::array<std::uint32_t, 2>>(number);
    std::vector<std::uint32_t> words(shape.bytes / 4, std::bit_cast<std::uint32_t>(static_cast<float>(number)));
    for (size_t i = 0; shape.is_double && i < words.size(); ++i) words[i] = halves[i % 2];
    return writer_.constant(words);
  }

  void select(const Block& block) {
    for (const Statement& statement : block) std::visit([&](const auto& node) { select(node); }, statement.node);
  }

  void select(const Loop& loop) {
    const Indexing::OpenLoop opened = indexing_.open(loop);
    select(loop.body);
    indexing_.close(opened);
  }

  void select(const Guard& guard) {
    const int outside = writer_.new_label();
    const int end = writer_.new_label();
    indexing_.jump_unless_within(guard.index, guard.range, outside);
    select(guard.inside);
    if (!guard.outside.empty()) writer_.append({.opcode = Opcode::jump, .label = end});
    writer_.append({.opcode = Opcode::label, .label = outside});
    select(guard.outside);
    writer_.append({.opcode = Opcode::label, .label = end});
  }

  void select(const Let& let) { indexing_.bind(let); }

  void select(const Prefetch& prefetch) {
    writer_.append(
        {.opcode = Opcode::prefetch, .memory = indexing_.memory(prefetch.address), .number = prefetch.cache_level});
  }

  void select(const Constant& node) {
    const bool is_zero = std::bit_cast<std::uint64_t>(node.number) == 0;
    Instruction instruction = sized(is_zero ? Opcode::zero : Opcode::load, node.result);
    if (!is_zero) instruction.memory = constant(node.result, node.number);
    assign(node.result, instruction);
  }

  void select(const Load& load) {
    const Type type = program_[load.result];
    const auto bytes = static_cast<unsigned>(load.count * bytes_of(type.scalar));
    Instruction instruction = sized(Opcode::load, load.result);
    instruction.memory = indexing_.memory(load.address);
    if (load.broadcast || type.lanes == 1) {
      instruction.opcode = Opcode::broadcast;
    } else if (std::has_single_bit(bytes)) {
      instruction.bytes = static_cast<std::uint8_t>(bytes);  // a narrower load clears the rest
    } else {
      instruction.opcode = Opcode::load_masked;
      instruction.number = (1 << (bytes / 4)) - 1;
      if (!is_avx512(target_)) {
        std::vector<std::uint32_t> mask(instruction.bytes / 4);
        std::fill_n(mask.begin(), bytes / 4, ~0U);
        instruction.sources = from(writer_.load_constant(mask));
      }
    }
    assign(load.result, instruction);
  }

  void select(const Store& store) {
    auto bytes = static_cast<unsigned>(store.count * bytes_of(program_[store.value].scalar));
    Instruction instruction = sized(Opcode::store, store.value);
    instruction.sources = from(register_of(store.value));
    instruction.memory = indexing_.memory(store.address);
    if (is_avx512(target_) && !std::has_single_bit(bytes)) {
      instruction.opcode = Opcode::store_masked;
      instruction.number = (1 << (bytes / 4)) - 1;
      return writer_.append(instruction);
    }
    // AVX2's masked store is microcoded on AMD processors, so a tail goes in narrower stores.
    while (true) {
      const unsigned piece = std::bit_floor(bytes);
      instruction.bytes = static_cast<std::uint8_t>(piece);
      writer_.append(instruction);
      bytes -= piece;
      if (bytes == 0) return;
      std::vector<std::uint32_t> rest(piece / 2 > 4 ? piece / 2 : 4);
      for (size_t i = 0; i < rest.size(); ++i) rest[i] = (i + piece / 4) % rest.size();
      instruction.sources[0] = select_shuffle(writer_, false, instruction.sources[0], instruction.sources[0], rest);
      instruction.memory.displacement += static_cast<std::int32_t>(piece);
    }
  }

  void select(const Shuffle& shuffle) {
    const Type type = program_[shuffle.result];
    Instruction move = sized(Opcode::move, shuffle.result);
    const int size = move.bytes / 4;
    const int per_lane = bytes_of(type.scalar) / 4;
    std::vector<std::uint32_t> words(size);
    std::iota(words.begin(), words.end(), 0);
    for (int i = 0; i < type.lanes * per_lane; ++i) {
      const int lane = shuffle.lanes[i / per_lane];
      words[i] = lane / type.lanes * size + lane % type.lanes * per_lane + i % per_lane;
    }
    const Register a = register_of(shuffle.operands[0]);
    const Register b = register_of(shuffle.operands[1]);
    move.sources = from(select_shuffle(writer_, is_avx512(target_), a, b, words));
    assign(shuffle.result, move);
  }

  Instruction binary(Opcode opcode, ValueId a, ValueId b, bool commutes) {
    Instruction instruction = sized(opcode, a);
    std::optional<Memory> memory = fold(b);
    if (!memory && commutes) {
 memory = fold(a);
 if (memory) std::swap(a, b);
}
    instruction.sources = from(register_of(a), memory ? no_register : register_of(b));
    instruction.memory = memory.value_or(Memory{});
    return instruction;
  }

  Instruction multiply_add(ValueId a, ValueId b, ValueId c) {
    if (const std::optional<Memory> addend = fold(c)) {
      Instruction instruction = sized(Opcode::multiply_add_memory, a);
      instruction.sources = from(register_of(a), register_of(b));
      instruction.memory = *addend;
      return instruction;
    }
    Instruction instruction = binary(Opcode::multiply_add, a, b, true);
    instruction.sources[2] = register_of(c);
    return instruction;
  }

  /// Adding 2^mantissa_bits and the bias leaves the biased exponent in the low bits.
  Instruction power_of_two(ValueId exponent) {
    Instruction add = sized(Opcode::add, exponent);
    add.sources = from(register_of(exponent));
    add.memory = constant(exponent, add.is_double ? 0x1p52 + 1023 : 0x1p23 + 127);
    Instruction shift = sized(Opcode::shift_left, exponent);
    shift.sources = from(writer_.define(Bank::vector, add));
    shift.number = add.is_double ? 52 : 23;
    return shift;
  }

  Instruction select_less(const std::array<ValueId, 4>& operands) {
    const Instruction compare = binary(Opcode::compare_less, operands[0], operands[1], false);
    Instruction blend = sized(Opcode::blend_where, operands[2]);
    blend.sources = from(register_of(operands[3]), register_of(operands[2]));
    if (is_avx512(target_)) {
      writer_.append(compare);
    } else {
      blend.sources[2] = writer_.define(Bank::vector, compare);
    }
    return blend;
  }

  Instruction unary(Opcode opcode, ValueId a) {
    Instruction instruction = sized(opcode, a);
    instruction.sources = from(register_of(a));
    return instruction;
  }

  /// Lets the instruction that computes `source` write to the destination itself, if it can.
  Instruction copy(ValueId source) {
    const Instruction* producer = sole_producer(source);
    if (!producer) return unary(Opcode::move, source);
    const Instruction instruction = *producer;
    writer_.drop_last();
    return instruction;
  }

  void select(const Compute& compute) {
    const auto [a, b, c, d] = compute.operands;
    const ValueId result = compute.result;
    switch (compute.op) {
      case Op::copy: return assign(result, copy(a));
      case Op::add: return assign(result, binary(Opcode::add, a, b, true));
      case Op::subtract: return assign(result, binary(Opcode::subtract, a, b, false));
      case Op::multiply: return assign(result, binary(Opcode::multiply, a, b, true));
      case Op::divide: return assign(result, binary(Opcode::divide, a, b, false));
      case Op::min: return assign(result, binary(Opcode::min, a, b, false));
      case Op::max: return assign(result, binary(Opcode::max, a, b, false));
      case Op::multiply_add: return assign(result, multiply_add(a, b, c));
      case Op::round: return assign(result, unary(Opcode::round, a));
      case Op::power_of_two: return assign(result, power_of_two(a));
      case Op::select_less: return assign(result, select_less(compute.operands));
    }
  }

  const Program& program_;
  const Target& target_;
  Writer writer_;
  Indexing indexing_;
  std::vector<Register> registers_;  // by ValueId
  std::vector<int> reads_;           // by ValueId
};

}  // namespace

Function select(const Program& program, const Stage& stage, const Target& target) {
  return Selector(program, stage, target).finish();
}

}  // namespace cj::x86
