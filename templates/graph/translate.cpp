#include "templates/graph/translate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "templates/graph/operators/call.h"

namespace cj::graph {
namespace {

constexpr int64_t first_opset = 7;

/// Throws if there is none.
Definition definition_of(const Model::Node& node) {
  const Definition define = definition_named(node.op);
  if (!define && node.op.find("DynamicQuantize") != std::string::npos)
    fail(Fault::unsupported, "the operator is not supported; quantize the model statically");
  if (!define) fail(Fault::unsupported, "the operator is not supported");
  if (!node.objection.empty()) fail(Fault::unsupported, "{}", node.objection);
  return define;
}

/// It goes on past the nodes for which `visit` throws, and then names them all.
template <class Visit>
void for_each_node(const Model& model, const Visit& visit) {
  Refusals refusals;
  for (const Model::Node& node : model.nodes) {
    try {
      visit(node);
    } catch (const Error& error) {
      refusals.add(node, error);
    }
  }
  refusals.report();
}

}  // namespace

void Refusals::add(const Model::Node& node, const Error& error) {
  titles_[error.what()].push_back(node.title());
  fault_ = std::min(fault_, error.fault());
  operators_.insert(printable(node.op));
  ++count_;
}

std::vector<std::string> Refusals::lines() const {
  std::vector<std::string> all;
  all.reserve(titles_.size());
  for (const auto& [cause, titles] : titles_) all.push_back(fmt::format("{}: {}", cause, fmt::join(titles, ", ")));
  return all;
}

void Refusals::report() const {
  if (count_ > 0)
    fail(fault_, "{} of the model's nodes cannot run, of {}:\n  {}", count_, fmt::join(operators_, ", "),
         fmt::join(lines(), "\n  "));
}

Translator::Translator(const Model& model, int64_t largest_literal)
    : model_(model), graph_{.largest_literal = largest_literal} {
  for (const auto& [name, array] : model.constants) values_[name] = graph_.literal(array, name);
}

void Translator::add_input(const Model::Input& input, const Shape& shape) {
  const ir::Phase phase = input.is_constant ? ir::Phase::prepare : ir::Phase::run;
  has_open_shapes_ |= input.shape != shape;
  values_[input.name] = graph_.add({Input{inputs_++}, {}, input.element, shape, phase});
}

bool Translator::add(const Model::Node& node) {
  const Definition define = definition_of(node);
  std::vector<std::optional<Term>> inputs;
  for (const std::string& name : node.inputs) {
    if (!name.empty() && !values_.contains(name)) return false;
    inputs.push_back(name.empty() ? std::nullopt : std::optional(Term{&graph_, values_.at(name)}));
  }
  graph_.origin = node.title();
  // A constant that changes with the shapes is left to the run, or each shape would need its own copy of all weights.
  const auto is_constant = [](const std::optional<Term>& input) { return !input || (*input)->is_constant(); };
  const bool varies = node.op == "Shape" || node.op == "Size"
                          ? has_open_shapes_ && !std::ranges::all_of(inputs, is_constant)
                          : std::ranges::any_of(node.inputs, [&](const auto& name) { return varying_.contains(name); });
  graph_.earliest = varies && std::ranges::all_of(inputs, is_constant) ? ir::Phase::run : ir::Phase::prepare;
  const Terms results = define({graph_, node, model_.opset, std::move(inputs)});
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (i < results.size()) {
      values_[node.outputs[i]] = results[i].id;
      if (varies && results[i]->as<Literal>()) varying_.insert(node.outputs[i]);
    } else if (is_read(node.outputs[i])) {
      fail(Fault::unsupported, "its output {} is not supported", i);
    }
  }
  return true;
}

std::optional<Error> Translator::try_add(const Model::Node& node) try {
  if (!add(node)) fail(Fault::unsupported, "an input's shape is unknown, or its type is not supported");
  return std::nullopt;
} catch (const Error& error) {
  return error;
}

const Node* Translator::find(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &graph_[found->second];
}

Graph Translator::finish() && {
  // Each output is a node of its own, which only the caller reads.
  for (const std::string& name : model_.outputs) {
    const Id id = values_.at(name);
    if (!scalar_of(graph_[id].element))
      fail(Fault::unsupported, "the output '{}' is of {}, which only constants may be", printable(name),
           name_of(graph_[id].element));
    graph_.outputs.push_back(static_cast<Id>(graph_.nodes.size()));
    graph_.nodes.push_back({Map{}, {id}, graph_[id].element, graph_[id].shape, ir::Phase::run, graph_[id].origin});
  }
  return std::move(graph_);
}

bool Translator::is_read(const std::string& name) const {
  const auto reads = [&](const Model::Node& node) { return std::ranges::count(node.inputs, name) > 0; };
  return !name.empty() && (std::ranges::count(model_.outputs, name) > 0 || std::ranges::any_of(model_.nodes, reads));
}

void check_operators(const Model& model) {
  for (const Model::Input& input : model.inputs) {
    if (!scalar_of(input.element))
      fail(Fault::unsupported, "the input '{}' is of {}, which only constants may be", printable(input.name),
           name_of(input.element));
  }
  for_each_node(model, definition_of);
  if (model.opset < first_opset)
    fail(Fault::unsupported, "the model has opset {}, and the earliest that is supported is {}", model.opset,
         first_opset);
}

Graph translate(const Model& model, const std::vector<Shape>& shapes) {
  model.check_shapes(shapes);
  Translator translator(model);
  for (size_t i = 0; i < shapes.size(); ++i) translator.add_input(model.inputs[i], shapes[i]);
  for_each_node(model, [&](const Model::Node& node) { translator.add(node); });
  return std::move(translator).finish();
}

}  // namespace cj::graph
