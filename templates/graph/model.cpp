#include "templates/graph/model.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "templates/problem/limits.h"
#include "templates/problem/text.h"

namespace cj::graph {
namespace {

constexpr size_t no_node = SIZE_MAX;

/// The node that gives each name, if it is not an input or a constant.
std::map<std::string_view, size_t> sources_of(const Model& model) {
  std::map<std::string_view, size_t> sources;
  const auto add = [&](const std::string& name, size_t node) {
    if (name.empty() && node == no_node) fail(Fault::invalid, "an input or a constant of the model has no name");
    if (!name.empty() && !sources.emplace(name, node).second)
      fail(Fault::invalid, "the model has two tensors named '{}'", printable(name));
  };
  for (const Model::Input& input : model.inputs) add(input.name, no_node);
  for (const auto& [name, array] : model.constants) add(name, no_node);
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    for (const std::string& name : model.nodes[i].outputs) add(name, i);
  }
  return sources;
}

std::string spell_declared(const Model::Input& input, const Shape& shape) {
  std::vector<std::string> extents;
  for (size_t d = 0; d < shape.size(); ++d) {
    const bool is_named = d < input.symbols.size() && !input.symbols[d].empty();
    extents.push_back(shape[d] >= 0 ? std::to_string(shape[d]) : is_named ? printable(input.symbols[d]) : "any");
  }
  return fmt::format("({})", fmt::join(extents, ", "));
}

}  // namespace

std::string Model::Node::title() const {
  return fmt::format("{} '{}'", printable(op), printable(name.empty() && !outputs.empty() ? outputs.front() : name));
}

bool Model::Input::is_open() const { return !shape || std::ranges::count(*shape, -1) > 0; }

Shape Model::Input::fixed_shape() const {
  if (is_open())
    fail(Fault::invalid, "the model leaves the shape of its input '{}' open, so it must be given", printable(name));
  return shape.value_or(Shape{});
}

void Model::sort() {
  if (nodes.size() > limits::model_nodes)
    fail(Fault::unsupported, "the model has {} nodes, and the limit is {}", nodes.size(), limits::model_nodes);
  if (outputs.empty()) fail(Fault::invalid, "the model has no output");
  const std::map<std::string_view, size_t> sources = sources_of(*this);

  // Depth first, with a stack of its own, since a chain may be as long as the model.
  enum class State { unseen, open, done };
  std::vector<State> states(nodes.size());
  std::vector<std::pair<size_t, size_t>> stack;  // a node, and how many of its inputs have been seen
  std::vector<size_t> order;
  const auto visit = [&](const std::string& name, const Node* reader) {
    const auto source = sources.find(name);
    if (source == sources.end())
      fail(Fault::invalid, "nothing in the model gives '{}', which {}", printable(name),
           reader ? reader->title() + " reads" : "is an output");
    if (source->second == no_node || states[source->second] == State::done) return;
    if (states[source->second] == State::open)
      fail(Fault::invalid, "the model has a cycle through {}", nodes[source->second].title());
    states[source->second] = State::open;
    stack.emplace_back(source->second, 0);
  };
  for (const std::string& output : outputs) {
    for (visit(output, nullptr); !stack.empty();) {
      const auto [node, seen] = stack.back();
      ++stack.back().second;
      if (seen == nodes[node].inputs.size()) {
        states[order.emplace_back(node)] = State::done;
        stack.pop_back();
      } else if (!nodes[node].inputs[seen].empty()) {
        visit(nodes[node].inputs[seen], &nodes[node]);
      }
    }
  }

  // The author's order is kept if it will do, since it is likely to need less memory.
  const auto follows_its_inputs = [&](size_t node) {
    return std::ranges::all_of(nodes[node].inputs, [&](const std::string& name) {
      return name.empty() || sources.at(name) == no_node || sources.at(name) < node;
    });
  };
  if (std::ranges::all_of(order, follows_its_inputs)) std::ranges::sort(order);
  std::vector<Node> sorted(order.size());
  std::ranges::transform(order, sorted.begin(), [&](size_t node) { return nodes[node]; });
  nodes = std::move(sorted);
}

void Model::check_shapes(const std::vector<Shape>& shapes) const {
  std::map<std::string_view, int64_t> meanings;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    count_of(shapes[i]);
    if (!input.shape) continue;
    if (!std::ranges::equal(*input.shape, shapes[i],
                            [](int64_t own, int64_t given) { return own < 0 || own == given; }))
      fail(Fault::invalid, "the input '{}' has the shape {}, but the model takes {}", printable(input.name),
           spell(shapes[i]), spell_declared(input, *input.shape));
    for (size_t d = 0; d < input.symbols.size(); ++d) {
      // Exporters write a question mark for any extent that they do not know.
      if (input.symbols[d].empty() || input.symbols[d] == "?") continue;
      if (const int64_t first = meanings.emplace(input.symbols[d], shapes[i][d]).first->second; first != shapes[i][d])
        fail(Fault::invalid, "the dimension '{}' is {} in the input '{}', but was {} before",
             printable(input.symbols[d]), shapes[i][d], printable(input.name), first);
    }
  }
}

}  // namespace cj::graph
