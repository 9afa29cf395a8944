#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>

#include "compiler/ir/walk.h"
#include "compiler/x86/accesses.h"
#include "compiler/x86/indexing.h"
#include "compiler/x86/shuffles.h"
#include "compiler/x86/x86.h"

namespace cj::x86 {
namespace {

using namespace ir;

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

  Instruction sized(Opcode opcode, ValueId value) const {
    const Type type = program_[value];
    const int bytes = type.lanes * bytes_of(type.scalar);
    if (bytes > target_.vector_bytes) fail(Fault::internal, "a vector of {} bytes is wider than the target's", bytes);
    return x86::sized(opcode, type);
  }

  bool is_word(ValueId value) const { return program_[value].scalar == Scalar::u32; }

  void assign(ValueId result, Instruction instruction) {
    if (latest_ && (latest_->a == result || latest_->b == result)) latest_.reset();
    constant_.reset();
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

  void select(const Block& block) {
    latest_.reset();
    for (const Statement& statement : block) std::visit([&](const auto& node) { select(node); }, statement.node);
    latest_.reset();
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

  template <NeedsThreads Node>
  void select(const Node&) {
    fail(Fault::internal, "x86 code has no threads within a task");
  }

  void select(const Let& let) { indexing_.bind(let); }
  void select(const Fetch& fetch) { indexing_.bind(fetch); }

  void select(const Prefetch& prefetch) {
    writer_.append(
        {.opcode = Opcode::prefetch, .memory = indexing_.memory(prefetch.address), .number = prefetch.cache_level});
  }

  void select(const TileMove& move) {
    writer_.append({.opcode = move.is_store ? Opcode::store_tile : Opcode::load_tile,
                    .memory = indexing_.memory(move.address),
                    .number = move.row_step * bytes_of(program_[move.address.buffer].scalar),
                    .label = move.tile});
  }
  void select(const TileProduct& product) {
    writer_.append({.opcode = product.op == Op::dot_bytes ? Opcode::dot_tile_bytes : Opcode::dot_tile_bf16,
                    .number = product.sums << 6 | product.a << 3 | product.b});
  }

  void select(const Constant& node) {
    const bool is_zero = std::bit_cast<std::uint64_t>(node.number) == 0;
    Instruction instruction = sized(is_zero ? Opcode::zero : Opcode::load, node.result);
    if (!is_zero) instruction.memory = writer_.constant(program_[node.result], node.number);
    assign(node.result, instruction);
    constant_ = node;
  }

  void select(const Number& number) {
    Instruction instruction = sized(is_word(number.result) ? Opcode::repeat_word : Opcode::from_integer, number.result);
    instruction.sources = from(indexing_.evaluate(number.index));
    assign(number.result, instruction);
  }

  template <class Node>
  Access access(const Node& node, ValueId value) {
    sized(Opcode::load, value);  // checks the width
    return {indexing_.memory(node.address), stored_type(program_, node), node.count, program_[value],
            program_[node.address.buffer].is_streamed};
  }

  void select(const Load& load) {
    assign(load.result, select_load(writer_, is_avx512(target_), access(load, load.result), load.broadcast));
  }

  void select(const Store& store) {
    if (stored_type(program_, store) == Scalar::bf16) latest_.reset();  // its rounding makes a comparison
    select_store(writer_, is_avx512(target_), access(store, store.value), register_of(store.value));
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

  /// Appends `last`, and returns an instruction on its result.
  Instruction then(const Instruction& last, Opcode opcode, Memory memory = {}) {
    return {.opcode = opcode,
            .bytes = last.bytes,
            .is_double = last.is_double,
            .sources = from(writer_.define(Bank::vector, last)),
            .memory = memory};
  }

  int mantissa_bits(ValueId value) const { return program_[value].scalar == Scalar::f64 ? 52 : 23; }
  /// Adding this leaves a biased exponent in the low bits.
  Memory exponent_bias(ValueId value) {
    return writer_.constant(program_[value], program_[value].scalar == Scalar::f64 ? 0x1p52 + 1023 : 0x1p23 + 127);
  }

  Instruction power_of_two(ValueId exponent) {
    Instruction add = unary(Opcode::add, exponent);
    add.memory = exponent_bias(exponent);
    Instruction shift = then(add, Opcode::shift_left);
    shift.number = mantissa_bits(exponent);
    return shift;
  }

  Instruction exponent(ValueId a) {
    Instruction shift = unary(Opcode::shift_right, a);
    shift.number = mantissa_bits(a);
    const Instruction biased = then(shift, Opcode::bit_or, writer_.constant(program_[a], std::exp2(mantissa_bits(a))));
    return then(biased, Opcode::subtract, exponent_bias(a));
  }

  Register compare(Opcode opcode, ValueId a, ValueId b, int predicate, bool may_fold) {
    Instruction instruction = may_fold ? binary(opcode, a, b, false) : unary(opcode, a);
    if (!may_fold) instruction.sources[1] = register_of(b);
    instruction.number = predicate;
    if (!is_avx512(target_)) return writer_.define(Bank::vector, instruction);
    writer_.append(instruction);
    return no_register;
  }

  /// Returns the mask on AVX2. Selections in a row share their comparison.
  Register condition(const Compute& compute) {
    const Op op = compute.op;
    const ValueId a = compute.operands[0], b = compute.operands[1];
    constexpr int equal = 0, ordered = 7, less = 0x11, not_less = 0x15;  // all quiet
    if (latest_ && latest_->op == op && latest_->a == a && latest_->b == b) return latest_->mask;
    Register mask = no_register;
    if (op == Op::select_words) {
      mask = compare(Opcode::compare_words, a, b, 0, false);
      Instruction widen = sized(Opcode::widen_words, compute.result);
      widen.sources = from(mask);
      // Not for sharing, since the next selection may have another type.
      latest_.reset();
      return widen.is_double && !is_avx512(target_) ? writer_.define(Bank::vector, widen) : mask;
    }
    if (op != Op::select_evicts) {
      mask = compare(Opcode::compare, a, b, op == Op::select_less ? less : equal, true);
    } else {
      mask = compare(Opcode::compare, a, a, ordered, false);
      const Register second =
          compare(is_avx512(target_) ? Opcode::compare_further : Opcode::compare, b, a, not_less, false);
      Instruction both = sized(Opcode::bit_and, a);
      both.sources = from(mask, second);
      if (!is_avx512(target_)) mask = writer_.define(Bank::vector, both);
    }
    latest_ = {op, a, b, mask};
    return mask;
  }

  /// Gives `chosen` where the condition holds and 0 elsewhere, if that takes no blend.
  std::optional<Instruction> select_or_zero(const Compute& compute, ValueId chosen) {
    if (!is_avx512(target_)) {
      Instruction masked = unary(Opcode::bit_and, chosen);
      masked.sources[1] = condition(compute);
      return masked;
    }
    const Instruction* product = sole_producer(chosen);
    if (!product || product->opcode != Opcode::multiply || product->is_masked) return std::nullopt;
    Instruction masked = *product;
    masked.is_masked = true;
    writer_.drop_last();
    condition(compute);
    return masked;
  }

  Instruction selection(const Compute& compute) {
    ValueId c = compute.operands[2], d = compute.operands[3];
    if (compute.op == Op::select_evicts) std::swap(c, d);  // its opposite takes fewer instructions
    if (const Instruction* other = sole_producer(d); other && other->opcode == Opcode::zero) {
      const Instruction zero = *other;
      writer_.drop_last();
      if (const std::optional<Instruction> masked = select_or_zero(compute, c)) return *masked;
      writer_.append(zero);
    }
    Instruction instruction = sized(Opcode::blend_where, c);
    instruction.sources = from(register_of(d), register_of(c));
    // AVX-512 can leave lanes out of the instruction that updates d.
    const Instruction* update = is_avx512(target_) ? sole_producer(c) : nullptr;
    if (update && (update->opcode == Opcode::add || update->opcode == Opcode::max) && !update->is_masked &&
        update->sources[0] == register_of(d) && c != d) {
      instruction = *update;
      instruction.is_masked = true;
      writer_.drop_last();
    }
    instruction.sources[2] = condition(compute);
    return instruction;
  }

  Instruction unary(Opcode opcode, ValueId a) {
    Instruction instruction = sized(opcode, a);
    instruction.sources = from(register_of(a));
    return instruction;
  }

  /// For the instructions on narrow lanes, which cannot broadcast an operand from memory.
  Instruction without_broadcast(Opcode opcode, ValueId a, ValueId b) {
    Instruction instruction = unary(opcode, a);
    instruction.sources[1] = register_of(b);
    return instruction;
  }

  Instruction shift(Opcode by_number, Opcode by_lanes, ValueId a, ValueId bits) {
    const std::optional<Constant> count = constant_;
    if (!count || count->result != bits || !fold(bits)) return binary(by_lanes, a, bits, false);
    Instruction instruction = unary(by_number, a);
    instruction.number = static_cast<int>(count->number);
    return instruction;
  }

  Instruction dot(Opcode opcode, Extensions needed, const Compute& compute) {
    const auto [a, b, sum, unused] = compute.operands;
    if (includes(target_.extensions, needed)) {
      Instruction instruction = binary(opcode, a, b, opcode != Opcode::dot_bytes);
      instruction.sources[2] = register_of(sum);
      return instruction;
    }
    if (opcode != Opcode::dot_halves) fail(Fault::internal, "the target lacks a dot product");
    Instruction instruction = then(without_broadcast(Opcode::multiply_halves, a, b), Opcode::add_words);
    instruction.sources[1] = register_of(sum);
    return instruction;
  }

  /// The conversion rounds by itself.
  Instruction to_words(ValueId a) {
    const Instruction* const rounding = sole_producer(a);
    Instruction instruction = unary(Opcode::to_words, a);
    if (!rounding || rounding->opcode != Opcode::round) return instruction;
    instruction.sources = rounding->sources;
    writer_.drop_last();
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
      case Op::add: return assign(result, binary(is_word(a) ? Opcode::add_words : Opcode::add, a, b, true));
      case Op::subtract:
        return assign(result, binary(is_word(a) ? Opcode::subtract_words : Opcode::subtract, a, b, false));
      case Op::multiply:
        return assign(result, binary(is_word(a) ? Opcode::multiply_words : Opcode::multiply, a, b, true));
      case Op::bit_xor: return assign(result, binary(Opcode::bit_xor, a, b, true));
      case Op::bit_and: return assign(result, binary(Opcode::bit_and, a, b, true));
      case Op::shift_left: return assign(result, shift(Opcode::shift_left, Opcode::shift_words_left, a, b));
      case Op::shift_right: return assign(result, shift(Opcode::shift_right, Opcode::shift_words_right, a, b));
      case Op::pick_bytes: return assign(result, without_broadcast(Opcode::shuffle_bytes, a, b));
      case Op::dot_halves: return assign(result, dot(Opcode::dot_halves, Extensions::byte_dots, compute));
      case Op::dot_bytes: return assign(result, dot(Opcode::dot_bytes, Extensions::byte_dots, compute));
      case Op::dot_bf16: return assign(result, dot(Opcode::dot_bf16, Extensions::bf16_dots, compute));
      case Op::dot_signed_bytes: fail(Fault::internal, "x86 has no dot product of signed bytes");
      case Op::from_u32: return assign(result, unary(Opcode::from_words, a));
      case Op::divide: return assign(result, binary(Opcode::divide, a, b, false));
      case Op::min: return assign(result, binary(Opcode::min, a, b, false));
      case Op::max: return assign(result, binary(Opcode::max, a, b, false));
      case Op::multiply_add: return assign(result, multiply_add(a, b, c));
      case Op::round: return assign(result, unary(Opcode::round, a));
      case Op::power_of_two: return assign(result, power_of_two(a));
      case Op::exponent: return assign(result, exponent(a));
      case Op::to_u32: return assign(result, to_words(a));
      case Op::square_root: return assign(result, unary(Opcode::square_root, a));
      case Op::select_less:
      case Op::select_words:
      case Op::select_equal:
      case Op::select_evicts: return assign(result, selection(compute));
    }
  }

  struct Comparison {
    Op op;
    ValueId a, b;
    Register mask;
  };

  const Program& program_;
  const Target& target_;
  Writer writer_;
  Indexing indexing_;
  std::vector<Register> registers_;   // by ValueId
  std::optional<Comparison> latest_;  // while it still holds
  std::optional<Constant> constant_;  // if no value has been assigned since
  std::vector<int> reads_;            // by ValueId
};

}  // namespace

Function select(const Program& program, const Stage& stage, const Target& target) {
  return Selector(program, stage, target).finish();
}

}  // namespace cj::x86
