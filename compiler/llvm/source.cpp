#include "compiler/llvm/source.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/ir/walk.h"
#include "compiler/llvm/arithmetic.h"
#include "compiler/llvm/dot_products.h"
#include "compiler/llvm/halves.h"

namespace cj::llvm {
namespace {

using namespace ir;

/// The first `count` lanes, and then `filler`.
std::vector<int> leading(int count, int lanes, int filler) {
  std::vector<int> picks(lanes, filler);
  std::iota(picks.begin(), picks.begin() + count, 0);
  return picks;
}

class StageWriter {
 public:
  StageWriter(Writer& out, const Program& program, Isa isa)
      : out_(out), program_(program), isa_(isa), variables_(program.ranges.size()), values_(program.types.size()) {}

  void write(const Stage& stage) {
    variables_[static_cast<int>(stage.task)] = {"i64", "%task"};
    for (const BufferId id : buffers_of(stage)) {
      const Typed place = out_.value("ptr", "getelementptr ptr, ptr %arguments, i64 {}", program_[id].argument);
      bases_[id] = out_.value("ptr", "getelementptr i8, {}, i64 {}", out_.value("ptr", "load ptr, {}", place),
                              program_[id].byte_offset);
    }
    // A value that is assigned again lives on the stack, until LLVM gives it phis.
    std::vector<int> assignments(program_.types.size());
    walk(stage.body, [&](const Statement& statement) {
      const ValueId result = result_of(statement);
      if (result != ValueId::none && ++assignments[static_cast<int>(result)] == 2)
        values_[static_cast<int>(result)] = out_.value("ptr", "alloca {}", vector_type(program_[result]));
    });
    write(stage.body);
    out_.line("ret void");
  }

 private:
  Typed read(ValueId value) {
    const Typed& known = values_[static_cast<int>(value)];
    const std::string type = vector_type(program_[value]);
    return known.type == "ptr" ? out_.value(type, "load {}, {}", type, known) : known;
  }
  void assign(ValueId result, const Typed& value) {
    Typed& known = values_[static_cast<int>(result)];
    known.type == "ptr" ? out_.line("store {}, {}", value, known) : void(known = value);
  }

  /// Each instruction is written once in its scope.
  Typed once(const char* type, const std::string& instruction) {
    const auto [place, is_new] = known_.try_emplace(instruction);
    if (!is_new) return place->second;
    scope_.push_back(instruction);
    return place->second = out_.value(type, "{}", instruction);
  }

  // Outer variables are added first and the constant last, so that loops can hoist and share the rest.
  Typed evaluate(const Index& index) {
    Typed sum = integer(0);
    const auto add = [&](const Typed& term) {
      sum = sum.name == "0" ? term : once("i64", fmt::format("add {}, {}", sum, term.name));
    };
    for (const auto& [variable, coefficient] : index.terms()) {
      const Typed& factor = variables_[static_cast<int>(variable)];
      add(coefficient == 1 ? factor : once("i64", fmt::format("mul {}, {}", factor, coefficient)));
    }
    if (index.constant() != 0) add(integer(index.constant()));
    return sum;
  }
  Typed pointer(const Address& address) {
    const std::string element = element_type(program_[address.buffer].scalar);
    Typed place = bases_.at(address.buffer);
    const auto advance = [&](const Index& step) {
      place = once("ptr", fmt::format("getelementptr {}, {}, {}", element, place, evaluate(step)));
    };
    for (const auto& [variable, coefficient] : address.offset.terms()) advance(Index(variable) * coefficient);
    if (address.offset.constant() != 0) advance(address.offset.constant());
    return place;
  }
  int alignment(const Address& address) const {
    return std::min(program_[address.buffer].alignment, bytes_of(program_[address.buffer].scalar));
  }
  Typed cast(const char* instruction, const Typed& value, const std::string& type) {
    return value.type == type ? value : out_.value(type, "{} {} to {}", instruction, value, type);
  }
  Typed extreme(IndexOp op, const Typed& a, const Typed& b) {
    return out_.call("i64", op == IndexOp::min ? "llvm.smin.i64" : "llvm.smax.i64", {a, b});
  }

  void write(const Block& block) {
    const size_t outer = scope_.size();
    for (const Statement& statement : block) std::visit([&](const auto& node) { write(node); }, statement.node);
    for (; scope_.size() > outer; scope_.pop_back()) known_.erase(scope_.back());
  }

  void write(const Loop& loop) {
    const Typed begin = evaluate(loop.begin), end = evaluate(loop.end);
    const auto repeat = [&] {
      out_.repeat(begin, end, [&](const Typed& counter) {
        variables_[static_cast<int>(loop.variable)] = counter;
        write(loop.body);
      });
    };
    if (range_of(loop.end - loop.begin, program_.ranges).min > 0) return repeat();
    out_.when(out_.value("i1", "icmp slt {}, {}", begin, end.name), repeat);
  }
  void write(const Guard& guard) {
    const Typed index = evaluate(guard.index);
    const Range wanted = intersect(guard.range, range_of(guard.index, program_.ranges));
    if (wanted.empty()) return write(guard.outside);
    const Typed excess = out_.value("i64", "sub {}, {}", index, wanted.min);
    const auto width = static_cast<std::uint64_t>(wanted.max) - static_cast<std::uint64_t>(wanted.min);
    out_.when(
        out_.value("i1", "icmp ule {}, {}", excess, static_cast<int64_t>(width)), [&] { write(guard.inside); },
        guard.outside.empty() ? Writer::Body() : [&] { write(guard.outside); });
  }
  void write(const Let& let) {
    Typed& result = variables_[static_cast<int>(let.variable)];
    if (let.op == IndexOp::min || let.op == IndexOp::max) {
      const Typed a = evaluate(let.a);
      result = extreme(let.op, a, evaluate(let.b));
      return;
    }
    const int64_t divisor = let.b.constant();
    const auto [excess, dividend] = LiftedDividend(let.a, divisor, program_.ranges);
    result = out_.value("i64", "{} {}, {}", let.op == IndexOp::divide ? "udiv" : "urem", evaluate(dividend), divisor);
    if (let.op == IndexOp::divide && excess > 0) result = out_.value("i64", "sub {}, {}", result, excess);
  }
  void write(const Fetch& fetch) {
    const Scalar scalar = program_[fetch.address.buffer].scalar;
    const std::string type = element_type(scalar);
    const Range clamp = program_[fetch.variable];
    const Typed element =
        out_.value(type, "load {}, {}, align {}", type, pointer(fetch.address), alignment(fetch.address));
    Typed number = cast(is_real(scalar) ? "fptosi" : "zext", element, "i64");
    if (is_real(scalar)) {
      const Typed size = out_.call(type, fmt::format("llvm.fabs.{}", name_of(scalar)), {element});
      constexpr const char* two_to_the_63 = "0x43E0000000000000";
      number = out_.value("i64", "select {}, {}, i64 {}", out_.value("i1", "fcmp olt {}, {}", size, two_to_the_63),
                          number, clamp.min);
    }
    variables_[static_cast<int>(fetch.variable)] =
        fetch.is_trusted ? number
                         : extreme(IndexOp::min, extreme(IndexOp::max, number, integer(clamp.min)), integer(clamp.max));
  }

  void write(const Constant& node) { assign(node.result, constant(program_[node.result], node.number)); }
  void write(const Number& number) {
    const Type type = program_[number.result];
    const std::string element = element_type(type.scalar);
    const Typed one = cast("bitcast", cast(is_real(type.scalar) ? "sitofp" : "trunc", evaluate(number.index), element),
                           vector_type(element, 1));
    assign(number.result, shuffle(out_, element, one, one, std::vector<int>(type.lanes)));
  }
  void write(const Load& load) {
    const Type type = program_[load.result];
    const Scalar stored = stored_type(program_, load);
    const std::string read = vector_type({stored, load.count});
    Typed value = out_.value(read, "load {}, {}, align {}", read, pointer(load.address), alignment(load.address));
    if (load.count < type.lanes) {
      value = shuffle(out_, element_type(stored), value, {read, "zeroinitializer"},
                      leading(load.count, type.lanes, load.broadcast ? 0 : load.count));
    }
    if (is_half(stored)) value = from_halves(out_, isa_, {stored, type.lanes}, value);
    const char* const from_integer = is_real(type.scalar) ? (is_signed_integer(stored) ? "sitofp" : "uitofp")
                                                          : (is_signed_integer(stored) ? "sext" : "zext");
    assign(load.result, cast(is_real(stored) ? "fpext" : from_integer, value, vector_type(type)));
  }
  void write(const Store& store) {
    const int lanes = program_[store.value].lanes;
    const Scalar stored = stored_type(program_, store);
    Typed value = read(store.value);
    if (is_real(stored)) {
      value = cast("fptrunc", value, vector_type({arithmetic_of(stored), lanes}));
    } else {
      value = cast("fptosi", value, vector_type(stored == Scalar::i64 ? "i64" : "i32", lanes));
      value = cast("trunc", value, vector_type({stored, lanes}));
    }
    if (is_half(stored)) value = to_halves(out_, isa_, {stored, lanes}, value);
    if (store.count < lanes)
      value = shuffle(out_, element_type(stored), value, value, leading(store.count, store.count, 0));
    out_.line("store {}, {}, align {}", value, pointer(store.address), alignment(store.address));
  }
  void write(const Compute& node) {
    std::array<Typed, 4> operands;
    for (int i = 0; i < operand_count(node.op); ++i) operands[i] = read(node.operands[i]);
    assign(node.result, compute(out_, isa_, node.op, program_[node.result], operands));
  }
  void write(const Shuffle& node) {
    const Typed first = read(node.operands[0]);
    assign(node.result,
           shuffle(out_, element_type(program_[node.result].scalar), first, read(node.operands[1]), node.lanes));
  }
  void write(const Prefetch& prefetch) {
    const Typed reading = integer(0, "i32"), locality = integer(4 - prefetch.cache_level, "i32"),
                data = integer(1, "i32");
    out_.call("void", "llvm.prefetch.p0", {pointer(prefetch.address), reading, locality, data});
  }
  template <NeedsThreads Node>
  void write(const Node&) {
    fail(Fault::internal, "LLVM code has no threads within a task");
  }
  template <class Node>
    requires std::same_as<Node, TileMove> || std::same_as<Node, TileProduct>
  void write(const Node&) {
    fail(Fault::internal, "LLVM code has no tiles");
  }

  Writer& out_;
  const Program& program_;
  Isa isa_;
  std::vector<Typed> variables_, values_;  // by their numbers; a value of type ptr is its place on the stack
  std::map<BufferId, Typed> bases_;
  std::map<std::string, Typed> known_;  // by instruction
  std::vector<std::string> scope_;      // its keys, in order
};

}  // namespace

std::string function_name(const Program& program, size_t stage) {
  return fmt::format("{}_{}", program.stages[stage].name, stage);
}

void write_stage(Writer& out, const Program& program, const Stage& stage, Isa isa, std::string_view linkage,
                 std::string_view name) {
  constexpr std::array features{"+sse2", "+avx2,+fma,+f16c", "+avx512f,+avx512bw,+avx512dq,+avx512vl", "+neon"};
  std::string all = features.at(static_cast<size_t>(isa));
  walk(stage.body, [&](const Statement& statement) {
    const auto* compute = std::get_if<Compute>(&statement.node);
    if (const char* more = compute ? feature_for(isa, compute->op) : ""; all.find(more) == std::string::npos)
      all += more;
  });
  out.function(fmt::format(R"({}void @{}(ptr %arguments, i64 %task) nounwind "target-features"="{}" )"
                           R"("min-legal-vector-width"="512" "no-jump-tables"="true" align 64)",
                           linkage, name, all),
               [&] { StageWriter(out, program, isa).write(stage); });
}

std::string write_source(const Program& program, Isa isa) {
  Writer out;
  for (size_t i = 0; i < program.stages.size(); ++i)
    write_stage(out, program, program.stages[i], isa, "", function_name(program, i));
  return out.text();
}

}  // namespace cj::llvm
