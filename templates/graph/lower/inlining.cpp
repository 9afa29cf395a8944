#include "templates/graph/lower/inlining.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/ir/math.h"

namespace cj::graph {
namespace {

using ir::Value;

template <class Item>
std::vector<Item> picked(const std::vector<Item>& items, const std::vector<size_t>& places) {
  std::vector<Item> some(places.size());
  std::ranges::transform(places, some.begin(), [&](size_t place) { return items[place]; });
  return some;
}

/// Its rounding must happen, and only a store does that.
bool narrows(const Graph& graph, const Node& node) {
  return node.is(Function::Kind::copy) && is_real(node.element) &&
         (bytes_of(node.element) == 2 || bytes_of(node.element) < bytes_of(graph[node.inputs[0]].element));
}

/// Working it out twice reads no more memory than reading it back would.
bool is_cheap(const Graph& graph, const Node& node) {
  return node.as<Map>()->function.operations() <= 1 &&
         std::ranges::count(node.inputs, node.shape, [&](Id input) { return graph[input].shape; }) <= 1;
}

/// Integers travel as real numbers. A NaN becomes 0, and a number beyond the type's range its nearest.
Value as_element(Value x, Element element) {
  if (is_real(element)) return x;
  const Value zero = like(x, 0);
  if (element == Element::boolean) return select_equal(x, zero, zero, like(x, 1));
  const double most = element == Element::u8 ? 255 : 0x1p51 - 1;
  x = at_most(at_least(select_equal(x, x, x, zero), element == Element::u8 ? 0 : -most), most);
  const Value whole = ir::floor(ir::abs(x)), negative = zero - whole;
  return select_less(x, zero, negative, whole) + 0.0;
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
      const bool is_last_step = loop.is(Function::Kind::copy) && loop.inputs[0] == id && loop.element == node.element;
      return (loop.as<Map>() || loop.as<Reduce>()) && loop.phase == node.phase && steps[root] < most_steps &&
             (loop.as<Map>() ? loop : graph[loop.inputs[0]]).shape == node.shape &&
             (is_last_step || !narrows(graph, node));
    };
    is_inlined[id] = node.as<Map>() && !roots[id].empty() && roots[id].size() <= (is_cheap(graph, node) ? 2 : 1) &&
                     std::ranges::all_of(roots[id], takes_it);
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
    const bool is_single = number && (node.element != Element::f64 || static_cast<float>(*number) == *number);
    expression.needs_f64 |= !is_single && bytes_of(node.element) > (is_real(node.element) ? 4 : 2);
    if (number) {
      expression.steps.emplace_back(*number);
    } else if (id != root && !is_inlined[id]) {
      expression.steps.emplace_back(Expression::Operand{operands.size()});
      operands.push_back(id);
    } else {
      Expression::Apply apply{node.as<Map>()->function, {}, node.element};
      for (const Id input : node.inputs) apply.arguments.push_back(step_of(input));
      expression.needs_f64 |= apply.function.needs_f64(graph[node.inputs.back()].number());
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

std::string Expression::spell() const {
  std::vector<std::string> names, lines;
  for (const Step& step : steps) {
    if (const auto* operand = std::get_if<Operand>(&step)) names.push_back(fmt::format("x{}", operand->number));
    if (const auto* number = std::get_if<double>(&step)) names.push_back(fmt::format("{}", *number));
    const auto* apply = std::get_if<Apply>(&step);
    if (!apply) continue;
    const std::vector<std::string> arguments = picked(names, apply->arguments);
    const bool casts = apply->function.kind == Function::Kind::copy;
    lines.push_back(
        fmt::format("{}({})", casts ? name_of(apply->element) : apply->function.name(), fmt::join(arguments, ",")));
    names.push_back(fmt::format("t{}", lines.size() - 1));
  }
  return lines.empty() ? names.back() : fmt::to_string(fmt::join(lines, ";"));
}

int Expression::operations() const {
  int count = 0;
  for (const Step& step : steps) count += holds_alternative<Apply>(step) ? get<Apply>(step).function.operations() : 0;
  return count;
}

Value Expression::write(ir::Builder& builder, ir::Type type, const std::function<Value(size_t)>& load) const {
  std::vector<Value> values;
  for (const Step& step : steps) {
    if (const auto* operand = std::get_if<Operand>(&step)) values.push_back(load(operand->number));
    if (const auto* number = std::get_if<double>(&step))
      values.push_back(builder.constant(type, type.scalar == ir::Scalar::f32 ? static_cast<float>(*number) : *number));
    const auto* apply = std::get_if<Apply>(&step);
    if (!apply) continue;
    const std::vector<Value> arguments = picked(values, apply->arguments);
    const double* const second = std::get_if<double>(&steps[apply->arguments.back()]);
    values.push_back(apply->function.kind == Function::Kind::copy
                         ? as_element(arguments[0], apply->element)
                         : apply->function(arguments, second ? std::optional(*second) : std::nullopt));
  }
  return values.back();
}

}  // namespace cj::graph
