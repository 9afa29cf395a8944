// Whether a node can run depends on its shapes, and on which of its inputs are known while compiling. So the model is
// translated for trial shapes, and then each part again by itself, until no node fails.
#include "templates/graph/partition.h"

#include <algorithm>
#include <numeric>

#include "templates/graph/fuse.h"
#include "templates/graph/lower/steps.h"
#include "templates/graph/translate.h"

namespace cj::graph {
namespace {

using Tensors = std::map<std::string, Model::Input, std::less<>>;

bool has_dequantized_filter(const Graph& graph, const Node& node) {
  if (!node.as<Layer>() || !node.as<Layer>()->is_convolution()) return false;
  const Node* source = &graph[node.inputs[1]];
  while (source->is_constant() && !source->inputs.empty() && !source->is(Function::Kind::dequantize))
    source = &graph[source->inputs[0]];
  return source->is_constant() && source->is(Function::Kind::dequantize);
}

/// The whole model, with a batch of 1 and one extent for all others that are open.
struct Trial {
  Trial(const Model& model, const Tensors& declared, int64_t extent) : verdicts(model.nodes.size()) {
    constexpr int64_t largest_literal = 1 << 18;  // a mask of two open extents would take seconds
    Translator translator(model, largest_literal);
    const auto stand_in = [&](Model::Input tensor) {
      if (!tensor.shape || !scalar_of(tensor.element)) return;
      has_guessed |= tensor.is_open();
      Shape& shape = *tensor.shape;
      for (size_t d = 0; d < shape.size(); ++d) shape[d] = shape[d] >= 0 ? shape[d] : d == 0 ? 1 : extent;
      translator.add_input(tensor, shape);
      tensors[tensor.name] = tensor;
    };
    std::ranges::for_each(model.inputs, stand_in);
    for (size_t i = 0; const Model::Node& node : model.nodes) {
      const std::optional<Error> error = translator.try_add(node);
      verdicts[i++] = error ? Verdict{-1, error->what()} : Verdict{0};
      misfits += error && error->fault() == Fault::invalid ? 1 : 0;
      for (const std::string& name : node.outputs) {
        const Node* const result = error ? nullptr : translator.find(name);
        if (result) tensors[name] = {name, result->element, result->shape};
        if (!result && declared.contains(name)) stand_in(declared.at(name));
      }
    }
  }

  std::vector<Verdict> verdicts;
  Tensors tensors;  // with their shapes in this trial
  int misfits = 0;  // nodes that may have failed for the guess
  bool has_guessed = false;
};

class Partitioner {
 public:
  Partitioner(const Model& model, bool takes_all) : model_(model), takes_all_(takes_all) {
    for (const auto* list : {&model.inputs, &model.declared}) {
      for (const Model::Input& tensor : *list) declared_[tensor.name] = tensor;
    }
    for (size_t i = 0; i < model.nodes.size(); ++i) {
      for (const std::string& name : model.nodes[i].inputs) readers_[name].push_back(i);
      for (const std::string& name : model.nodes[i].outputs) {
        if (!name.empty() && (readers_.contains(name) || !writers_.emplace(name, i).second))
          fail(Fault::invalid, "{} comes after a node that reads or gives its result", model.nodes[i].title());
      }
    }
    find_best_trial();
  }

  std::vector<Verdict> partition() && {
    std::set<std::vector<size_t>> settled;
    for (bool has_failed = true; has_failed;) {
      has_failed = false;
      leave_quantizers_of_left_nodes();
      for (const std::vector<size_t>& nodes : group()) {
        if (settled.contains(nodes) || try_part(nodes)) {
          settled.insert(nodes);
        } else {
          has_failed = true;
        }
      }
    }
    return std::move(verdicts_);
  }

 private:
  void find_best_trial() {
    int fewest = INT32_MAX;
    for (const int64_t extent : {256, 224, 4096, 32, 1}) {
      Trial trial(model_, declared_, extent);
      if (trial.misfits < fewest)
        std::tie(fewest, verdicts_, tensors_) = std::tie(trial.misfits, trial.verdicts, trial.tensors);
      if (fewest == 0 || !trial.has_guessed) break;
    }
  }

  bool is_taken(size_t node) const { return verdicts_[node].part >= 0; }

  /// The host computes a node on integers only if it also has the nodes that convert its inputs and its result.
  void leave_quantizers_of_left_nodes() {
    const auto is_left = [&](size_t node) {
      return !is_taken(node) && !model_.nodes[node].op.ends_with("uantizeLinear");
    };
    for (size_t i = 0; i < verdicts_.size(); ++i) {
      const Model::Node& node = model_.nodes[i];
      if (!is_taken(i) || !node.op.ends_with("uantizeLinear")) continue;
      const std::string &input = node.inputs.front(), &result = node.outputs.at(0);
      if (node.op.ends_with("DequantizeLinear")
              ? readers_.contains(result) && std::ranges::any_of(readers_.at(result), is_left)
              : writers_.contains(input) && is_left(writers_.at(input)))
        verdicts_[i] = {-1, "the node that it converts for is left"};
    }
  }

  /// A node's depth is the most times that a path to it leaves the nodes that are taken. Neighbours of one depth can be
  /// joined. It numbers the parts, and returns their nodes.
  std::vector<std::vector<size_t>> group() {
    std::vector<size_t> depths(verdicts_.size()), roots(verdicts_.size());
    std::iota(roots.begin(), roots.end(), 0);
    const auto root_of = [&](size_t node) {
      while (roots[node] != node) node = roots[node] = roots[roots[node]];
      return node;
    };
    for (size_t i = 0; i < verdicts_.size(); ++i) {
      std::vector<size_t> sources;
      for (const std::string& name : model_.nodes[i].inputs) {
        if (writers_.contains(name)) sources.push_back(writers_.at(name));
      }
      for (const size_t source : sources)
        depths[i] = std::max(depths[i], depths[source] + (is_taken(source) && !is_taken(i) ? 1 : 0));
      for (const size_t source : sources) {
        if (is_taken(i) && is_taken(source) && depths[source] == depths[i]) roots[root_of(i)] = root_of(source);
      }
    }
    std::map<size_t, int> numbers;  // by root
    std::vector<std::vector<size_t>> parts;
    for (size_t i = 0; i < verdicts_.size(); ++i) {
      if (!is_taken(i)) continue;
      const auto [entry, is_new] = numbers.try_emplace(root_of(i), numbers.size());
      (is_new ? parts.emplace_back() : parts[entry->second]).push_back(i);
      verdicts_[i].part = entry->second;
    }
    return parts;
  }

  Model model_of(const std::vector<size_t>& nodes) const {
    Model part{.opset = model_.opset};
    const auto is_outside = [&](size_t node) { return !std::ranges::binary_search(nodes, node); };
    std::set<std::string_view> given;
    for (const size_t number : nodes) {
      const Model::Node& node = part.nodes.emplace_back(model_.nodes[number]);
      for (const std::string& name : model_.nodes[number].inputs) {
        if (model_.constants.contains(name)) part.constants[name] = model_.constants.at(name);
        if (tensors_.contains(name) && (!writers_.contains(name) || is_outside(writers_.at(name))) &&
            given.insert(name).second)
          part.inputs.push_back(tensors_.at(name));
      }
      for (const std::string& name : node.outputs) {
        if (!name.empty() && (std::ranges::count(model_.outputs, name) > 0 ||
                              (readers_.contains(name) && std::ranges::any_of(readers_.at(name), is_outside))))
          part.outputs.push_back(name);
      }
    }
    return part;
  }

  /// Leaves the nodes that fail, or all if the part is not worth it. Returns false if the others must be grouped again.
  bool try_part(const std::vector<size_t>& nodes) {
    const Model part = model_of(nodes);
    Translator translator(part);
    // A host compiles a part for any shapes.
    const auto add_input = [&](const Model::Input& tensor) {
      translator.add_input({tensor.name, tensor.element, {}, {}, tensor.is_constant}, tensor.fixed_shape());
    };
    std::ranges::for_each(part.inputs, add_input);
    bool is_whole = true;
    for (const size_t number : nodes) {
      const Model::Node& node = model_.nodes[number];
      std::optional<Error> error = translator.try_add(node);
      for (const std::string& name : node.outputs) {
        const Node* const result = error ? nullptr : translator.find(name);
        if (result && !scalar_of(result->element) && std::ranges::count(part.outputs, name) > 0)
          error = Error(Fault::unsupported, "its result's type is not supported");
        if (error && tensors_.contains(name) && scalar_of(tensors_.at(name).element)) add_input(tensors_.at(name));
      }
      if (error) verdicts_[number] = {-1, error->what()};
      is_whole &= !error;
    }
    const std::string objection = is_whole ? objection_to(part, std::move(translator)) : "";
    for (const size_t number : nodes)
      verdicts_[number] = objection.empty() ? verdicts_[number] : Verdict{-1, objection};
    return is_whole && objection.empty();
  }

  std::string objection_to(const Model& part, Translator translator) const try {
    // A call takes some microseconds, and a tensor that crosses the border is often transposed.
    constexpr double least_operations = 1e6, operations_per_element = 50;
    if (part.outputs.empty()) return "nothing reads its part's results";
    const Graph graph = fuse_epilogues(std::move(translator).finish());
    const Steps steps = steps_of(graph, {});
    if (takes_all_) return "";
    if (std::ranges::any_of(steps.steps,
                            [&](const Step& step) { return has_dequantized_filter(graph, graph[step.node]); }))
      return "its part has a quantized layer that would run in f32";
    double operations = 0, elements = 0;
    bool varies = false;
    for (const Step& step : steps.steps)
      operations +=
          step.phase == ir::Phase::run && holds_alternative<Layer>(step.work) ? step.problem->operations() : 0;
    for (const Model::Input& input : part.inputs) {
      elements += input.is_constant ? 0 : real(count_of(input.fixed_shape()));
      varies |= !declared_.contains(input.name) || declared_.at(input.name).is_open();
    }
    for (const std::string& name : part.outputs) elements += real(count_of(tensors_.at(name).fixed_shape()));
    // The trial's shapes say nothing of the size of open ones.
    if (operations < (varies ? 0 : least_operations) + operations_per_element * elements)
      return "its part has too little work to gain";
    // Matrix products gain little, and a decoder has new shapes in every call.
    if (varies && std::ranges::none_of(part.nodes, [](const Model::Node& node) {
          return node.op.starts_with("Conv") || node.op == "QLinearConv";
        }))
      return "its part has no convolution, and would compile again for each new shape";
    return "";
  } catch (const Error& error) {
    return error.what();
  }

  const Model& model_;
  const bool takes_all_;
  Tensors declared_, tensors_;
  std::map<std::string_view, size_t> writers_;
  std::map<std::string_view, std::vector<size_t>> readers_;
  std::vector<Verdict> verdicts_;
};

}  // namespace

std::vector<Verdict> partition(const Model& model, bool takes_all) {
  check_operators({.opset = model.opset});
  return Partitioner(model, takes_all).partition();
}

}  // namespace cj::graph
