// Questions that every pass asks of a statement.
#pragma once

#include <set>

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
  if (const auto* product = std::get_if<MatrixProduct>(&statement.node)) return {&product->result, 1};
  return {};
}

/// What a load or a store takes its memory to hold.
template <class Access>
Scalar stored_type(const Program& program, const Access& access) {
  return access.is_raw ? Scalar::u32 : program[access.address.buffer].scalar;
}

/// The addresses that a statement of this kind names.
template <class Node, class Visitor>
void for_each_address(Node& node, const Visitor& visit) {
  if constexpr (requires { node.address; }) visit(node.address);
  if constexpr (requires { node.to; }) visit(node.to);
  if constexpr (requires { visit(node.from); }) visit(node.from);
  if constexpr (requires { node.a.first; }) visit(node.a.first), visit(node.b.first);
}

/// The indices that it names outside those.
template <class Node, class Visitor>
void for_each_index(Node& node, const Visitor& visit) {
  if constexpr (requires { node.index; }) visit(node.index);
  if constexpr (requires { node.round; }) visit(node.round);
  if constexpr (requires { node.conditions; }) {
    for (auto& condition : node.conditions) visit(condition.index);
  }
  if constexpr (requires { node.starts; }) {
    for (auto& start : node.starts) visit(start.place), visit(start.shift);
  }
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

template <class Node>
bool contains(const Block& block) {
  bool found = false;
  walk(block, [&](const Statement& statement) { found |= std::holds_alternative<Node>(statement.node); });
  return found;
}

inline int64_t statement_count(const Block& block) {
  int64_t count = 0;
  walk(block, [&](const Statement&) { ++count; });
  return count;
}

/// Those that the stage names, in order of their numbers.
inline std::set<BufferId> buffers_of(const Stage& stage) {
  std::set<BufferId> buffers;
  walk(stage.body, [&](const Statement& statement) {
    const auto note = [&](const Address& address) { buffers.insert(address.buffer); };
    std::visit([&](const auto& node) { for_each_address(node, note); }, statement.node);
    if (const auto* copy = std::get_if<BulkCopy>(&statement.node)) buffers.insert(copy->from.buffer);
  });
  return buffers;
}

inline int64_t shared_bytes(const Program& program, const Stage& stage) {
  int64_t bytes = 0;
  for (const BufferId id : buffers_of(stage)) {
    const Buffer& buffer = program[id];
    if (buffer.argument == shared_memory)
      bytes = std::max(bytes, buffer.byte_offset + buffer.elements * bytes_of(buffer.scalar));
  }
  return bytes;
}

}  // namespace cj::ir
