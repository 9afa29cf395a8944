#include "templates/graph/translate.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "templates/graph/operators/call.h"

namespace cj::graph {
namespace {

constexpr int64_t first_opset = 7;

Definition definition_of(std::string_view name) {
  for (const auto table :
       {elementwise_operators, layer_operators, reduction_operators, resize_operators, shape_operators}) {
    if (const auto found = std::ranges::find(table(), name, &Operator::name); found != table().end())
      return found->define;
  }
  return nullptr;
}

/// Nodes that fail in the same way share a line.
class Refusals {
 public:
  void add(const Model::Node& node, Fault fault, const std::string& cause) {
    titles_[cause].push_back(node.title());
    fault_ = std::min(fault_, fault);
    operators_.insert(printable(node.op));
    ++count_;
  }
  void report() const {
    std::string lines;
    for (const auto& [cause, titles] : titles_) lines += fmt::format("\n  {}: {}", cause, fmt::join(titles, ", "));
    if (count_ > 0)
      fail(fault_, "{} of the model's nodes cannot run, of {}:{}", count_, fmt::join(operators_, ", "), lines);
  }

 private:
  std::map<std::string, std::vector<std::string>> titles_;
  std::set<std::string> operators_;
  Fault fault_ = Fault::internal;
  size_t count_ = 0;
};

class Translator {
 public:
  Translator(const Model& model, const std::vector<Shape>& shapes) : model_(model) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Model::Input& input = model.inputs[i];
      values_[input.name] =
          graph_.add({Input{i}, {}, input.element, shapes[i], input.is_constant ? ir::Phase::prepare : ir::Phase::run});
    }
    for (const auto& [name, array] : model.constants) values_[name] = graph_.literal(array, name);
  }

  Graph translate() && {
    Refusals refusals;
    for (const Model::Node& node : model_.nodes) {
      try {
        add(node);
      } catch (const Error& error) {
        refusals.add(node, error.fault(), error.what());
      }
    }
    refusals.report();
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

 private:
  void add(const Model::Node& node) {
    std::vector<std::optional<Term>> inputs;
    for (const std::string& name : node.inputs) {
      if (!name.empty() && !values_.contains(name)) return;
      inputs.push_back(name.empty() ? std::nullopt : std::optional(Term{&graph_, values_.at(name)}));
    }
    graph_.origin = node.title();
    const Terms results = definition_of(node.op)({graph_, node, model_.opset, std::move(inputs)});
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (i < results.size()) {
        values_[node.outputs[i]] = results[i].id;
      } else if (is_read(node.outputs[i])) {
        fail(Fault::unsupported, "its output {} is not supported", i);
      }
    }
  }

  bool is_read(const std::string& name) const {
    const auto reads = [&](const Model::Node& node) { return std::ranges::count(node.inputs, name) > 0; };
    return !name.empty() && (std::ranges::count(model_.outputs, name) > 0 || std::ranges::any_of(model_.nodes, reads));
  }

  const Model& model_;
  Graph graph_;
  std::map<std::string_view, Id> values_;
};

}  // namespace

void check_operators(const Model& model) {
  for (const Model::Input& input : model.inputs) {
    if (!scalar_of(input.element))
      fail(Fault::unsupported, "the input '{}' is of {}, which only constants may be", printable(input.name),
           name_of(input.element));
  }
  Refusals refusals;
  for (const Model::Node& node : model.nodes) {
    if (!definition_of(node.op)) {
      refusals.add(node, Fault::unsupported, "the operator is not supported");
    } else if (!node.objection.empty()) {
      refusals.add(node, Fault::unsupported, node.objection);
    }
  }
  refusals.report();
  if (model.opset < first_opset)
    fail(Fault::unsupported, "the model has opset {}, and the earliest that is supported is {}", model.opset,
         first_opset);
}

Graph translate(const Model& model, const std::vector<Shape>& shapes) {
  model.check_shapes(shapes);
  return Translator(model, shapes).translate();
}

}  // namespace cj::graph
