#include "runtime/tools/import/onnx.h"

#include <algorithm>

#include "runtime/jit/model.h"
#include "templates/graph/translate.h"
#include "templates/operators.h"

namespace cj::importing {
namespace {

using graph::Model;
using graph::Shape;

/// The nodes that can run, as a model whose inputs and outputs are what they exchange with the others.
class RunnablePart {
 public:
  RunnablePart(const Model& whole, const std::vector<Shape>& given) : translator_(whole) {
    model = {.opset = whole.opset, .constants = whole.constants};
    for (size_t i = 0; const Model::Input& input : whole.inputs) {
      const Shape& shape = given[i++];
      for (size_t d = 0; d < input.symbols.size(); ++d) extents_[input.symbols[d]] = shape[d];
      add_input(input.name, input.element, shape);
      if (scalar_of(input.element) && std::ranges::count(whole.outputs, input.name) > 0)
        model.outputs.push_back(input.name);
    }
    for (const char* unnamed : {"", "?"}) extents_.erase(unnamed);

    std::set<std::string> wanted(whole.outputs.begin(), whole.outputs.end());
    for (const Model::Node& node : whole.nodes) {
      if (const std::optional<Error> error = translator_.try_add(node)) {
        refusals.add(node, *error);
        wanted.insert(node.inputs.begin(), node.inputs.end());
        for (const std::string& name : node.outputs) stand_in_for(name, whole);
      } else {
        model.nodes.push_back(node);
      }
    }
    for (const Model::Node& node : model.nodes) {
      for (const std::string& name : node.outputs) add_result(name, wanted.contains(name));
    }
  }

  Model model;
  std::vector<Shape> shapes;
  graph::Refusals refusals;
  std::vector<Model::Input> results;

 private:
  void add_input(const std::string& name, graph::Element element, const Shape& shape) {
    if (!scalar_of(element)) return;
    translator_.add_input(model.inputs.emplace_back(Model::Input{name, element, shape}), shapes.emplace_back(shape));
  }

  void stand_in_for(const std::string& name, const Model& whole) {
    if (name.empty()) return;
    // A node may fail only for a later output.
    if (const graph::Node* const known = translator_.find(name)) return add_input(name, known->element, known->shape);
    const auto declared = std::ranges::find(whole.declared, name, &Model::Input::name);
    if (declared == whole.declared.end()) return;
    const std::optional<Shape>& open = declared->shape;
    if (!open) return;
    Shape shape = *open;
    for (size_t d = 0; d < shape.size(); ++d) {
      if (shape[d] < 0 && !extents_.contains(declared->symbols[d])) return;
      if (shape[d] < 0) shape[d] = extents_.at(declared->symbols[d]);
    }
    add_input(name, declared->element, shape);
  }

  void add_result(const std::string& name, bool is_output) {
    const graph::Node* const known = name.empty() ? nullptr : translator_.find(name);
    if (!known || known->is_constant()) return;
    results.push_back({name, known->element, known->shape});
    if (is_output) model.outputs.push_back(name);
  }

  graph::Translator translator_;
  std::map<std::string, int64_t> extents_;  // by symbol
};

}  // namespace

ModelLayers layers_of(const Model& model, const std::vector<Shape>& shapes, const Options& options) {
  model.check_shapes(shapes);
  RunnablePart part(model, shapes);
  std::vector<ListedProblem> list;
  if (!part.model.outputs.empty()) {
    part.model.sort();
    const PlannedModel planned = Network(std::move(part.model)).plan(part.shapes, options);
    std::map<std::string_view, size_t> places;
    for (const ModelParts::Layer& layer : planned.parts->layers) {
      if (layer.phase != ir::Phase::run) continue;
      const auto [place, is_new] = places.try_emplace(layer.problem, list.size());
      if (is_new) list.push_back({"", parse_problem(layer.problem), 0, static_cast<int>(list.size()) + 1});
      list[place->second].count += static_cast<int64_t>(layer.calls);
    }
  }
  return {std::move(list), part.refusals.lines(), std::move(part.results)};
}

}  // namespace cj::importing
