#include "compiler/ir/count.h"

#include <algorithm>

namespace cj::ir {
namespace {

int operations_of(Op op) {
  if (is_dot(op)) return op == Op::dot_halves || op == Op::dot_bf16 ? 4 : 8;
  return op == Op::multiply_add ? 2 : op == Op::copy ? 0 : 1;
}

class Counter {
 public:
  explicit Counter(const Program& program) : program_(program), numbers_(program.ranges.size()) {}

  double count(Variable variable, int64_t begin, int64_t end, const Block& body) {
    double total = 0;
    for (int64_t i = begin; i < end; ++i) {
      number_of(variable) = i;
      const int64_t earlier_decisions = decisions_;
      const double once = count(body);
      if (decisions_ == earlier_decisions) return total + once * static_cast<double>(end - i);  // all trips are alike
      total += once;
    }
    return total;
  }

 private:
  int64_t& number_of(Variable variable) { return numbers_[static_cast<int>(variable)]; }
  int64_t value_of(const Index& index) {
    int64_t value = index.constant();
    for (const auto& [variable, coefficient] : index.terms()) value += coefficient * number_of(variable);
    return value;
  }

  double count(const Block& block) {
    double total = 0;
    for (const Statement& statement : block) {
      if (const auto* compute = std::get_if<Compute>(&statement.node)) {
        total += program_[compute->result].lanes * operations_of(compute->op);
      } else if (const auto* product = std::get_if<TileProduct>(&statement.node)) {
        total += tile_rows * tile_rows * tile_rows * operations_of(product->op);
      } else if (const auto* loop = std::get_if<Loop>(&statement.node)) {
        decisions_ += (loop->end - loop->begin).is_constant() ? 0 : 1;
        total += count(loop->variable, value_of(loop->begin), value_of(loop->end), loop->body);
      } else if (const auto* guard = std::get_if<Guard>(&statement.node)) {
        ++decisions_;
        total += count(guard->range.contains(value_of(guard->index)) ? guard->inside : guard->outside);
      } else if (const auto* let = std::get_if<Let>(&statement.node)) {
        number_of(let->variable) = evaluate(let->op, value_of(let->a), value_of(let->b));
      } else if (const auto* fetch = std::get_if<Fetch>(&statement.node)) {
        const Range range = program_[fetch->variable];
        number_of(fetch->variable) = std::clamp<int64_t>(0, range.min, range.max);
      }
    }
    return total;
  }

  const Program& program_;
  std::vector<int64_t> numbers_;  // by Variable
  int64_t decisions_ = 0;         // that may have gone by a variable's value
};

}  // namespace

double count_operations(const Program& program) {
  Counter counter(program);
  double total = 0;
  for (const Stage& stage : program.stages) {
    if (stage.phase == Phase::run) total += counter.count(stage.task, 0, stage.tasks, stage.body);
  }
  return total;
}

}  // namespace cj::ir
