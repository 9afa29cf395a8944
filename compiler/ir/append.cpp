#include "compiler/ir/append.h"

#include <algorithm>

#include "compiler/ir/walk.h"

namespace cj::ir {
namespace {

/// Gives a stage's names numbers in the other program. Variables keep their order, since inner ones come later.
class Renamer {
 public:
  Renamer(Program& whole, const Program& part, std::span<const Home> homes)
      : whole_(whole),
        part_(part),
        homes_(homes),
        first_variable_(static_cast<int>(whole.ranges.size())),
        values_(part.types.size(), ValueId::none),
        buffers_(part.buffers.size(), -1) {
    whole.ranges.insert(whole.ranges.end(), part.ranges.begin(), part.ranges.end());
  }

  void rename(Stage& stage) {
    rename(stage.task);
    rename(stage.body);
    for (Gate& gate : stage.gates) rename(gate.address);
  }

 private:
  void rename(Variable& variable) const {
    variable = static_cast<Variable>(static_cast<int>(variable) + first_variable_);
  }
  void rename(Index& index) const {
    Index renamed = index.constant();
    for (auto [variable, coefficient] : index.terms()) {
      rename(variable);
      renamed.add_term(variable, coefficient);
    }
    index = std::move(renamed);
  }
  void rename(ValueId& value) {
    if (value == ValueId::none) return;
    ValueId& known = values_[static_cast<int>(value)];
    value = known = known == ValueId::none ? whole_.new_value(part_[value]) : known;
  }
  void rename(Address& address) {
    int& known = buffers_[static_cast<int>(address.buffer)];
    if (known < 0) {
      known = static_cast<int>(whole_.buffers.size());
      Buffer& buffer = whole_.buffers.emplace_back(part_[address.buffer]);
      buffer.byte_offset = checked_add(buffer.byte_offset, homes_[buffer.argument].byte_offset);
      buffer.argument = homes_[buffer.argument].argument;
    }
    address.buffer = static_cast<BufferId>(known);
    rename(address.offset);
  }

  void rename(Block& block) {
    for (Statement& statement : block) std::visit([&](auto& node) { rename_fields(node); }, statement.node);
  }
  template <class Node>
  void rename_fields(Node& node) {
    for_each_address(node, [&](Address& address) { rename(address); });
    if constexpr (requires { node.variable; }) rename(node.variable);
    if constexpr (requires { node.index; }) rename(node.index);
    if constexpr (requires { node.result; }) rename(node.result);
    if constexpr (requires { node.value; }) rename(node.value);
    if constexpr (requires { node.operands; })
      std::ranges::for_each(node.operands, [&](ValueId& value) { rename(value); });
    if constexpr (std::is_same_v<Node, Let>) rename(node.a), rename(node.b);
    if constexpr (std::is_same_v<Node, Loop>) rename(node.begin), rename(node.end), rename(node.body);
    if constexpr (std::is_same_v<Node, Guard>) rename(node.inside), rename(node.outside);
  }

  Program& whole_;
  const Program& part_;
  std::span<const Home> homes_;
  int first_variable_;
  std::vector<ValueId> values_;
  std::vector<int> buffers_;
};

}  // namespace

void append(Program& whole, Program& part, Phase phase, std::span<const Home> homes, Phase as) {
  if (std::ranges::count(part.stages, phase, &Stage::phase) == 0) return;
  Renamer renamer(whole, part, homes);
  for (Stage& stage : part.stages) {
    if (stage.phase != phase) continue;
    if (stage.threads > 0) fail(Fault::internal, "stage {} has threads, and cannot be moved", stage.name);
    renamer.rename(stage);
    whole.stages.emplace_back(std::move(stage)).phase = as;
  }
}

}  // namespace cj::ir
