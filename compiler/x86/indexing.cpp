#include "compiler/x86/indexing.h"

#include <algorithm>
#include <bit>

namespace cj::x86 {

using namespace ir;

Indexing::Indexing(const Program& program, const Stage& stage, Writer& writer)
    : program_(program), writer_(writer), entry_(writer.current()), bindings_(program.ranges.size()) {
  binding(stage.task).value = integer({.opcode = Opcode::task});
  writer_.cut();
  binding(stage.task).setup = writer_.cut();
}

Register Indexing::sum_of_terms(Register start, const Index& index, int64_t scale) {
  Register outer = start;
  for (const Index::Term& term : index.terms()) {
    Binding& bound = binding(term.variable);
    const int64_t coefficient = checked_multiply(term.coefficient, scale);
    if (outer == no_register && coefficient == 1) {
      outer = bound.value;
      continue;
    }
    const auto known = std::ranges::find_if(
        bound.sums, [&](const Sum& sum) { return sum.outer == outer && sum.coefficient == coefficient; });
    if (known != bound.sums.end()) {
      outer = known->total;
      continue;
    }
    const auto set_up = [&](const Instruction& step) { return writer_.define(Bank::general, step, bound.setup); };
    Register total = no_register;
    if (bound.starts_at_zero && outer != no_register) {
      total = set_up({.opcode = Opcode::move, .sources = from(outer)});
    } else if (const auto factor = static_cast<std::uint64_t>(coefficient);
               outer != no_register && factor <= 8 && std::has_single_bit(factor)) {
      total = set_up({.opcode = Opcode::sum, .sources = from(outer, bound.value), .number = std::countr_zero(factor)});
    } else {
      total = set_up({.opcode = Opcode::scale, .sources = from(bound.value), .number = coefficient});
      if (outer != no_register) total = set_up({.opcode = Opcode::sum, .sources = from(total, outer)});
    }
    bound.sums.push_back({outer, coefficient, total});
    outer = total;
  }
  return outer;
}

Register Indexing::evaluate(const Index& index) {
  if (index.is_constant()) return integer({.opcode = Opcode::set, .number = index.constant()});
  const Register terms = sum_of_terms(no_register, index, 1);
  return integer({.opcode = Opcode::offset, .sources = from(terms), .number = index.constant()});
}

Memory Indexing::memory(const Address& address) {
  const Buffer& buffer = program_[address.buffer];
  if (buffer.argument >= std::ssize(arguments_)) arguments_.resize(buffer.argument + 1, no_register);
  Register& argument = arguments_[buffer.argument];
  if (argument == no_register) {
    argument = writer_.define(Bank::general, {.opcode = Opcode::argument, .number = buffer.argument}, entry_);
  }
  const int64_t scale = bytes_of(buffer.scalar);
  const Register base = sum_of_terms(argument, address.offset, scale);
  const int64_t bytes = checked_add(buffer.byte_offset, checked_multiply(address.offset.constant(), scale));
  constexpr int64_t room_for_pieces = 64;  // of a partial store
  if (fits_32_bits(bytes) && fits_32_bits(bytes + room_for_pieces)) {
    return {.space = Memory::Space::pointer, .base = base, .displacement = static_cast<std::int32_t>(bytes)};
  }
  const Register far = integer({.opcode = Opcode::offset, .sources = from(base), .number = bytes});
  return {.space = Memory::Space::pointer, .base = far};
}

void Indexing::jump_unless_within(const Index& index, Range wanted, int label) {
  const Range possible = range(index);
  const Register terms = index.is_constant() ? evaluate(0) : sum_of_terms(no_register, index, 1);
  const auto jump = [&](Opcode condition, int64_t bound) {
    const int64_t number = checked_add(bound, -index.constant());
    writer_.append({.opcode = condition, .sources = from(terms), .number = number, .label = label});
  };
  if (possible.min < wanted.min) jump(Opcode::jump_if_less, wanted.min);
  if (possible.max > wanted.max) jump(Opcode::jump_if_not_less, wanted.max + 1);
}

Register Indexing::quotient(const Index& dividend, int64_t divisor) {
  const auto [excess, lifted] = ir::LiftedDividend(dividend, divisor, program_.ranges);
  const bool narrow = fits_32_bits(range(lifted).max) && fits_32_bits(divisor);
  const Register result = integer({.opcode = narrow ? Opcode::divide_narrow : Opcode::divide_wide,
                                   .sources = from(evaluate(lifted)),
                                   .number = divisor});
  return excess == 0 ? result : integer({.opcode = Opcode::offset, .sources = from(result), .number = -excess});
}

void Indexing::bind(const Let& let) {
  Register value = no_register;
  if (let.op == IndexOp::min || let.op == IndexOp::max) {
    const Register a = evaluate(let.a);
    const Opcode opcode = let.op == IndexOp::min ? Opcode::smaller : Opcode::larger;
    value = integer({.opcode = opcode, .sources = from(a, evaluate(let.b))});
  } else {
    value = quotient(let.a, let.b.constant());
  }
  if (let.op == IndexOp::modulo) {
    const Register multiple = integer({.opcode = Opcode::scale, .sources = from(value), .number = -let.b.constant()});
    value = integer({.opcode = Opcode::sum, .sources = from(evaluate(let.a), multiple)});
  }
  binding(let.variable) = {value, writer_.cut(), false, {}};
}

void Indexing::bind(const Fetch& fetch) {
  const Range clamp = fetch.is_trusted ? Range() : program_[fetch.variable];
  const Scalar stored = program_[fetch.address.buffer].scalar;
  Register value = integer({.opcode = Opcode::fetch,
                            .is_double = is_real(stored),
                            .memory = memory(fetch.address),
                            .number = bytes_of(stored)});
  if (clamp.min > Range().min) value = integer({.opcode = Opcode::larger, .sources = from(value, evaluate(clamp.min))});
  if (clamp.max < Range().max)
    value = integer({.opcode = Opcode::smaller, .sources = from(value, evaluate(clamp.max))});
  binding(fetch.variable) = {value, writer_.cut(), false, {}};
}

Indexing::OpenLoop Indexing::open(const Loop& loop) {
  const Register counter = evaluate(loop.begin);
  const Register limit = loop.end.is_constant() ? no_register : evaluate(loop.end);
  const OpenLoop opened{loop.variable,
                        {.opcode = Opcode::loop_end,
                         .sources = from(counter, limit),
                         .number = loop.end.constant(),
                         .label = writer_.new_label()},
                        writer_.new_label()};
  const Range trips = range(loop.end - loop.begin);
  if (trips.min <= 0) {
    Instruction skip = opened.back_edge;
    skip.opcode = Opcode::jump_if_not_less;
    skip.label = opened.exit;
    writer_.append(skip);
  }
  binding(loop.variable) = {counter, writer_.cut(), loop.begin == 0, {}};
  writer_.append(
      {.opcode = Opcode::loop_head, .number = std::max<int64_t>(trips.max, 1), .label = opened.back_edge.label});
  return opened;
}

void Indexing::close(const OpenLoop& loop) {
  const auto step = [&](Register total, int64_t by) {
    writer_.append({.opcode = Opcode::offset, .result = total, .sources = from(total), .number = by});
  };
  for (const Sum& sum : binding(loop.variable).sums) step(sum.total, sum.coefficient);
  step(binding(loop.variable).value, 1);
  writer_.append(loop.back_edge);
  writer_.append({.opcode = Opcode::label, .label = loop.exit});
}

}  // namespace cj::x86
