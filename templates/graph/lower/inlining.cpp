#include "templates/graph/lower/inlining.h"

#include <algorithm>
#include <map>
#include <set>

namespace cj::graph {
namespace {

bool is_wide(const Graph& graph, const Node& node) {
  const auto is_long = [&](Id input) { return needs_f64(graph[input].element); };
  return needs_f64(node.element) || std::ranges::any_of(node.inputs, is_long) ||
         (node.as<Map>() && node.as<Map>()->function.needs_f64(graph[node.inputs.back()].number()));
}

/// Whether a reader that works it out gets what it would have read. A loop has one type for its arithmetic, and only a
/// store rounds to a narrower one. The half types need not be rounded, but for a cast.
bool keeps_its_value(const Graph& graph, const Node& node, const Node& reader) {
  if (reader.is(Function::Kind::copy) && reader.element == node.element) return true;  // an output, which stores it
  const bool narrows = is_real(node.element) && bytes_of(node.element) < 8 &&
                       (is_wide(graph, node) || (node.is(Function::Kind::copy) && bytes_of(node.element) == 2));
  return !narrows && is_wide(graph, node) == is_wide(graph, reader);
}

/// Working it out twice reads no more memory than reading it back would. A half type would be rounded in one loop and
/// not in the other.
bool is_cheap(const Graph& graph, const Node& node) {
  return node.as<Map>()->function.operations() <= 1 && bytes_of(node.element) != 2 &&
         std::ranges::count(node.inputs, node.shape, [&](Id input) { return graph[input].shape; }) <= 1;
}

/// That may each work the node out. Bytes are always cheaper to read than what they stand for.
size_t most_loops(const Graph& graph, const Node& node) {
  return node.is(Function::Kind::dequantize) ? SIZE_MAX : is_cheap(graph, node) ? 2 : 1;
}

}  // namespace

std::vector<bool> inlined_nodes(const Graph& graph, const std::vector<Ids>& readers) {
  constexpr int most_steps = 32;  // so that the registers suffice
  std::vector<bool> is_inlined(graph.nodes.size());
  std::vector<std::set<Id>> roots(graph.nodes.size());  // the nodes whose loops work it out
  std::vector<int> steps(graph.nodes.size());
  for (Id id = static_cast<Id>(graph.nodes.size()) - 1; id >= 0; --id) {
    const Node& node = graph[id];
    for (const Id reader : readers[id]) roots[id].insert(roots[reader].begin(), roots[reader].end());
    const auto takes_it = [&](Id root) {
      const Node& loop = graph[root];
      return (loop.as<Map>() || loop.as<Reduce>()) && loop.phase == node.phase && steps[root] < most_steps &&
             (loop.as<Map>() ? loop : graph[loop.inputs[0]]).shape == node.shape;
    };
    is_inlined[id] =
        node.as<Map>() && !roots[id].empty() && roots[id].size() <= most_loops(graph, node) &&
        std::ranges::all_of(roots[id], takes_it) &&
        std::ranges::all_of(readers[id], [&](Id reader) { return keeps_its_value(graph, node, graph[reader]); });
    if (!is_inlined[id]) roots[id] = {id};
    for (const Id root : roots[id]) ++steps[root];
  }
  return is_inlined;
}

std::pair<Expression, Ids> expression_of(const Graph& graph, const std::vector<bool>& is_inlined, Id root) {
  Expression expression;
  Ids operands;
  std::map<Id, size_t> known;
  const std::function<size_t(Id)> step_of = [&](Id id) {
    if (known.contains(id)) return known.at(id);
    const Node& node = graph[id];
    const std::optional<double> number = node.number();
    if (number) {
      expression.steps.emplace_back(*number);
    } else if (id != root && !is_inlined[id]) {
      expression.steps.emplace_back(Expression::Operand{operands.size()});
      operands.push_back(id);
    } else {
      const bool wraps = !is_real(graph[node.inputs[0]].element) &&
                         (node.element == Element::u8 || node.element == Element::i8 || node.element == Element::i32);
      Expression::Apply apply{node.as<Map>()->function, {}, node.element, wraps};
      for (const Id input : node.inputs) apply.arguments.push_back(step_of(input));
      expression.needs_f64 |= is_wide(graph, node);
      // Only a cast has to make its result an integer.
      const bool casts = node.is(Function::Kind::copy) && graph[node.inputs[0]].element != node.element;
      if (node.is(Function::Kind::copy) && (!casts || is_real(node.element))) return known[id] = apply.arguments[0];
      expression.steps.emplace_back(std::move(apply));
    }
    return known[id] = expression.steps.size() - 1;
  };
  step_of(graph[root].as<Reduce>() ? graph[root].inputs[0] : root);
  return {std::move(expression), std::move(operands)};
}

}  // namespace cj::graph
