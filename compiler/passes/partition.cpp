#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"

namespace cj::passes {
namespace {

using namespace ir;

constexpr int64_t max_peeled_per_edge = 4;
constexpr int64_t statement_budget = 24000;  // for all the copies of a nest together

/// The x in `domain` for which coefficient * x + r lies in `wanted`, whichever r is in `rest`.
Range solve(int64_t coefficient, Range rest, Range wanted, Range domain) {
  const int64_t size = std::abs(coefficient);
  Range signed_x = coefficient > 0 ? domain : Range{-domain.max, -domain.min};
  if (wanted.min != Range().min) {
    signed_x.min = std::max(signed_x.min, ceil_divide(checked_add(wanted.min, -rest.min), size));
  }
  if (wanted.max != Range().max) {
    signed_x.max = std::min(signed_x.max, floor_divide(checked_add(wanted.max, -rest.max), size));
  }
  return coefficient > 0 ? signed_x : Range{-signed_x.max, -signed_x.min};
}

/// Copies a program, giving each copy of a variable or value a number of its own.
class Partitioner {
 public:
  explicit Partitioner(const Program& old)
      : old_(old), replacements_(old.ranges.size()), values_(old.types.size(), ValueId::none) {}

  Program run() && {
    program_.buffers = old_.buffers;
    for (const Stage& stage : old_.stages) {
      const Variable task = bind(stage.task, old_[stage.task]);
      const Variable thread = stage.threads > 0 ? bind(stage.thread, old_[stage.thread]) : Variable{};
      program_.stages.push_back({stage.name, stage.phase, stage.tasks, task, nested(stage.body), stage.threads, thread,
                                 stage.gates, stage.is_sparse});
    }
    return std::move(program_);
  }

 private:
  Range range(const Index& index) const { return range_of(index, program_.ranges); }

  Variable bind(Variable old, Range range) {
    const Variable variable = program_.new_variable(range);
    replacements_[static_cast<int>(old)] = variable;
    return variable;
  }

  Index rewritten(const Index& old) const {
    Index index = old.constant();
    for (const auto& [old_variable, factor] : old.terms()) {
      const Index& replacement = replacements_[static_cast<int>(old_variable)];
      index.add(replacement.constant(), factor);
      for (const auto& [variable, coefficient] : replacement.terms()) {
        const Range known = program_[variable];
        const int64_t scale = checked_multiply(factor, coefficient);
        known.min == known.max ? index.add(known.min, scale) : index.add_term(variable, scale);
      }
    }
    return index;
  }
  Address rewritten(const Address& old) const { return {old.buffer, rewritten(old.offset)}; }

  ValueId rewritten(ValueId old) {
    if (old == ValueId::none) return old;
    ValueId& value = values_[static_cast<int>(old)];
    if (value == ValueId::none) {
      value = program_.new_value(old_[old]);
      declared_.push_back(old);
    }
    return value;
  }

  void splice(const Block& old) {
    const size_t outer = declared_.size();
    for (const Statement& statement : old) std::visit([&](const auto& node) { append(node); }, statement.node);
    for (; declared_.size() > outer; declared_.pop_back()) values_[static_cast<int>(declared_.back())] = ValueId::none;
  }

  Block nested(const Block& old) {
    Block outer = std::exchange(block_, {});
    block_.reserve(old.size());
    splice(old);
    return std::exchange(block_, std::move(outer));
  }

  Index let(IndexOp op, const Index& a, const Index& b) {
    const Range result = range_of(op, range(a), range(b));
    if (result.min == result.max) return result.min;
    if (op == IndexOp::min || op == IndexOp::max) {
      const Range difference = range(a - b);
      if (difference.max <= 0) return op == IndexOp::min ? a : b;
      if (difference.min >= 0) return op == IndexOp::min ? b : a;
    }
    const Variable variable = program_.new_variable(result);
    block_.push_back({Let{variable, op, a, b}});
    return variable;
  }

  /// The iterations in which the guard is sure to hold, or nothing if it does not depend on the loop.
  std::optional<Range> safe_iterations(const Guard& guard, const Loop& loop, Range iterations) const {
    int64_t slope = 0;
    Index outer = guard.index.constant();
    Index inner;
    for (const auto& [variable, coefficient] : guard.index.terms()) {
      if (variable == loop.variable) {
        slope = coefficient;
      } else {
        (variable < loop.variable ? outer : inner).add_term(variable, coefficient);
      }
    }
    if (slope == 0) return std::nullopt;
    const Range a = range(rewritten(outer));
    const Range b = range_of(inner, old_.ranges);
    return solve(slope, {checked_add(a.min, b.min), checked_add(a.max, b.max)}, guard.range, iterations);
  }

  std::vector<Range> pieces_of(const Loop& loop, Range all) const {
    Range interior = all;
    walk(loop.body, [&](const Statement& statement) {
      const auto* guard = std::get_if<Guard>(&statement.node);
      const std::optional<Range> safe = guard ? safe_iterations(*guard, loop, all) : std::nullopt;
      // A guard that is never safe is worth resolving only if every iteration can be peeled.
      if (safe && (!safe->empty() || all.max - all.min < 2 * max_peeled_per_edge))
        interior = intersect(interior, *safe);
    });
    if (interior == all) return {all};
    if (interior.empty()) {
      interior.min = all.min + (all.max - all.min) / 2;
      interior.max = interior.min - 1;
    }

    const int64_t affordable = budget_ / statement_count(loop.body);
    for (const int64_t peel_limit : {max_peeled_per_edge, int64_t{0}}) {
      std::vector<Range> pieces;
      const auto add_edge = [&](Range edge) {
        if (edge.max - edge.min >= peel_limit) return pieces.push_back(edge);
        for (int64_t i = edge.min; i <= edge.max; ++i) pieces.push_back({i, i});
      };
      add_edge({all.min, interior.min - 1});
      if (!interior.empty()) pieces.push_back(interior);
      add_edge({interior.max + 1, all.max});
      if (std::ssize(pieces) <= affordable) return pieces;
    }
    return {all};
  }

  void append_piece(const Loop& loop, const Index& begin, const Index& end) {
    const Range trips = range(end - begin);
    if (trips.max <= 0) return;
    if (trips == Range{1, 1}) {
      replacements_[static_cast<int>(loop.variable)] = begin;
      splice(loop.body);
    } else {
      const Variable variable = bind(loop.variable, {range(begin).min, range(end).max - 1});
      Block body = nested(loop.body);
      block_.push_back({Loop{variable, begin, end, false, std::move(body)}});
    }
  }

  void append(const Loop& loop) {
    const Index begin = rewritten(loop.begin);
    const Index end = rewritten(loop.end);
    const Range all{range(begin).min, range(end).max - 1};
    if (all.empty()) return;
    if (!loop.partition) return append_piece(loop, begin, end);

    const std::vector<Range> pieces = pieces_of(loop, all);
    const int64_t outer_budget = std::exchange(budget_, budget_ / std::ssize(pieces));
    for (const Range piece : pieces) {
      const Index piece_begin = let(IndexOp::max, begin, piece.min);
      append_piece(loop, piece_begin, let(IndexOp::min, end, piece.max + 1));
    }
    budget_ = outer_budget;
  }

  void append(const Guard& old) {
    const Index index = rewritten(old.index);
    const Range possible = range(index);
    if (old.range.contains(possible)) return splice(old.inside);
    if (intersect(old.range, possible).empty()) return splice(old.outside);
    if (index.terms().size() > 1) {
      Guard guard{index, old.range, nested(old.inside), nested(old.outside)};
      return block_.push_back({std::move(guard)});
    }

    // A guard on one variable tells each branch more about it.
    const auto [variable, coefficient] = index.terms().front();
    const Range all = program_[variable];
    const Range inside = solve(coefficient, {index.constant(), index.constant()}, old.range, all);
    if (inside.empty()) return splice(old.outside);
    const Range outside{inside.min == all.min ? inside.max + 1 : all.min,
                        inside.max == all.max ? inside.min - 1 : all.max};
    Guard guard{index, old.range, {}, {}};
    program_.ranges[static_cast<int>(variable)] = inside;
    guard.inside = nested(old.inside);
    program_.ranges[static_cast<int>(variable)] = outside;
    guard.outside = nested(old.outside);
    program_.ranges[static_cast<int>(variable)] = all;
    block_.push_back({std::move(guard)});
  }

  void append(const Let& old) {
    replacements_[static_cast<int>(old.variable)] = let(old.op, rewritten(old.a), rewritten(old.b));
  }
  void append(const Fetch& old) {
    Address address = rewritten(old.address);
    block_.push_back({Fetch{bind(old.variable, old_[old.variable]), std::move(address), old.is_trusted}});
  }
  void append(const Number& old) {
    Index index = rewritten(old.index);
    if (index.is_constant())
      return append(Constant{old.result, constant_of(old_[old.result].scalar, index.constant())});
    block_.push_back({Number{rewritten(old.result), std::move(index)}});
  }
  void append(const Constant& old) { block_.push_back({Constant{rewritten(old.result), old.number}}); }
  void append(const Load& old) {
    block_.push_back({Load{rewritten(old.result), rewritten(old.address), old.count, old.broadcast, old.is_raw}});
  }
  void append(TileMove move) {
    move.address = rewritten(move.address);
    block_.push_back({std::move(move)});
  }
  void append(const TileProduct& product) { block_.push_back({product}); }
  template <NeedsThreads Node>
  void append(Node node) {
    if constexpr (requires { node.result; }) node.result = rewritten(node.result);
    for_each_address(node, [&](Address& address) { address = rewritten(address); });
    for_each_index(node, [&](Index& index) { index = rewritten(index); });
    block_.push_back({std::move(node)});
  }
  void append(const Store& old) {
    block_.push_back({Store{rewritten(old.value), rewritten(old.address), old.count, old.is_raw}});
  }
  void append(const Prefetch& old) { block_.push_back({Prefetch{rewritten(old.address), old.cache_level}}); }
  template <class Arithmetic>
  void append(Arithmetic node) {
    for (ValueId& operand : node.operands) operand = rewritten(operand);
    node.result = rewritten(node.result);
    block_.push_back({std::move(node)});
  }

  const Program& old_;
  Program program_;
  Block block_;                      // the innermost open block
  std::vector<Index> replacements_;  // by old Variable
  std::vector<ValueId> values_;      // by old ValueId
  std::vector<ValueId> declared_;    // old values that are in scope
  int64_t budget_ = statement_budget;
};

}  // namespace

Program partition(const Program& program) { return Partitioner(program).run(); }

}  // namespace cj::passes
