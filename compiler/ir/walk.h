// Questions that every pass asks of a statement.
#pragma once

#include "compiler/ir/ir.h"

namespace cj::ir {

/// The value that the statement itself assigns, or none.
inline ValueId result_of(const Statement& statement) {
  return std::visit(
      [](const auto& node) {
        if constexpr (requires { node.result; }) return node.result;
        return ValueId::none;
      },
      statement.node);
}

/// The values that the statement itself reads.
inline std::span<const ValueId> operands_of(const Statement& statement) {
  if (const auto* compute = std::get_if<Compute>(&statement.node)) {
    return std::span(compute->operands).first(operand_count(compute->op));
  }
  if (const auto* shuffle = std::get_if<Shuffle>(&statement.node)) return shuffle->operands;
  if (const auto* store = std::get_if<Store>(&statement.node)) return {&store->value, 1};
  return {};
}

/// Visits every statement at any depth, each before those that it contains.
template <class Visitor>
void walk(const Block& block, const Visitor& visit) {
  for (const Statement& statement : block) {
    visit(statement);
    if (const auto* loop = std::get_if<Loop>(&statement.node)) walk(loop->body, visit);
    if (const auto* guard = std::get_if<Guard>(&statement.node)) {
      walk(guard->inside, visit);
      walk(guard->outside, visit);
    }
  }
}

inline int64_t statement_count(const Block& block) {
  int64_t count = 0;
  walk(block, [&](const Statement&) { ++count; });
  return count;
}

}  // namespace cj::ir
