#include <algorithm>

#include "compiler/ir/walk.h"
#include "compiler/passes/passes.h"

namespace cj::passes {
namespace {

using namespace ir;

/// Works from the last statement to the first, tracking what a later statement may read.
class Sweeper {
 public:
  explicit Sweeper(const Program& program) : values_(program.types.size()), used_(program.ranges.size()) {}

  void sweep(Block& block) {
    for (const Statement& statement : block) {
      const ValueId result = result_of(statement);
      if (result != ValueId::none && !state(result).home) state(result).home = &block;
    }
    auto kept = block.end();
    for (auto statement = block.end(); statement != block.begin();) {
      --statement;
      if (is_needed(*statement, block) && --kept != statement) *kept = std::move(*statement);
    }
    block.erase(block.begin(), kept);
  }

 private:
  struct State {
    const Block* home = nullptr;  // the block that declares the value, once the sweep has reached it
    bool live = false;
    bool assigned_within = false;  // in a block inside its home, which needs the declaration to stay
  };
  State& state(ValueId value) { return values_[static_cast<int>(value)]; }

  void use(const Index& index) {
    for (const Index::Term& term : index.terms()) used_[static_cast<int>(term.variable)] = true;
  }

  bool is_needed(Statement& statement, const Block& block) {
    if (const ValueId result = result_of(statement); result != ValueId::none) {
      State& value = state(result);
      const bool at_home = value.home == &block;
      if (!value.live && !(at_home && value.assigned_within)) return false;
      // An assignment in an inner block may not run, so earlier ones stay live.
      value.live = value.live && !at_home;
      value.assigned_within = !at_home;
    }
    for (const ValueId operand : operands_of(statement)) state(operand).live = true;
    return std::visit([&](auto& node) { return is_needed(node); }, statement.node);
  }

  bool is_needed(Loop& loop) {
    // The next iteration may read any outer value that the body reads.
    walk(loop.body, [&](const Statement& statement) {
      for (const ValueId operand : operands_of(statement)) state(operand).live |= state(operand).home != nullptr;
    });
    sweep(loop.body);
    if (loop.body.empty()) return false;
    use(loop.begin);
    use(loop.end);
    return true;
  }
  bool is_needed(Guard& guard) {
    sweep(guard.outside);
    sweep(guard.inside);
    if (guard.inside.empty() && guard.outside.empty()) return false;
    use(guard.index);
    return true;
  }
  bool is_needed(Let& let) {
    if (!used_[static_cast<int>(let.variable)]) return false;
    use(let.a);
    use(let.b);
    return true;
  }
  template <class Node>
  bool is_needed(Node& node) {
    for_each_address(node, [&](const Address& address) { use(address.offset); });
    for_each_index(node, [&](const Index& index) { use(index); });
    return true;
  }

  std::vector<State> values_;
  std::vector<bool> used_;  // by Variable
};

}  // namespace

void remove_dead_code(Program& program) {
  Sweeper sweeper(program);
  for (Stage& stage : program.stages) sweeper.sweep(stage.body);
}

}  // namespace cj::passes
