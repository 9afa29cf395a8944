#include "runtime/onnx/functions.h"

#include <fmt/format.h>

#include <algorithm>

#include "templates/problem/limits.h"
#include "templates/problem/text.h"

namespace cj::onnx {
namespace {

using Node = graph::Model::Node;

class Inliner {
 public:
  explicit Inliner(const Functions& functions) : functions_(functions) {}

  void add(Node node, int depth) {
    constexpr int deepest = 64;
    if (++count_ > limits::model_nodes)
      fail(Fault::unsupported, "the model has more than the limit of {} nodes", limits::model_nodes);
    // A few lines of functions can call each other so often that their copies would fill the memory.
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) bytes_ += sizeof(std::string) + name.size();
    }
    for (const auto& [name, attribute] : node.attributes)
      bytes_ += sizeof attribute + name.size() + attribute.text.size();
    bytes_ += node.name.size() + node.op.size();
    if (bytes_ > limits::model_name_bytes)
      fail(Fault::unsupported, "the model's names take more than the limit of {} bytes", limits::model_name_bytes);
    const auto found = functions_.find(node.op);
    if (found == functions_.end()) return nodes.push_back(std::move(node));
    if (depth == deepest) fail(Fault::invalid, "the function '{}' calls itself, or lies too deep", printable(node.op));
    add_body(found->second, node, depth);
  }

  std::vector<Node> nodes;

 private:
  void add_body(const Function& function, const Node& call, int depth) {
    const size_t number = count_;
    const auto outer = [&](const std::string& name) {
      const size_t input = std::ranges::find(function.inputs, name) - function.inputs.begin();
      if (input < function.inputs.size()) return input < call.inputs.size() ? call.inputs[input] : "";
      return name.empty() ? name : fmt::format("call {}/{}", number, name);
    };
    for (const StoredNode& stored : function.nodes) {
      Node node = static_cast<const Node&>(stored);
      node.name = fmt::format("{}/{}", printable(call.name.empty() ? call.op : call.name),
                              node.name.empty() ? node.op : node.name);
      std::ranges::transform(node.inputs, node.inputs.begin(), outer);
      std::ranges::transform(node.outputs, node.outputs.begin(), outer);
      if (node.objection.empty()) node.objection = call.objection;
      for (const auto& [name, source] : stored.references) {
        const graph::Model::Attributes& given = call.attributes.contains(source) ? call.attributes : function.defaults;
        if (given.contains(source)) node.attributes[name] = given.at(source);
      }
      add(std::move(node), depth + 1);
    }
    for (size_t i = 0; i < std::min(call.outputs.size(), function.outputs.size()); ++i)
      add({"Identity", call.name, {outer(function.outputs[i])}, {call.outputs[i]}}, depth + 1);
  }

  const Functions& functions_;
  size_t count_ = 0, bytes_ = 0;
};

}  // namespace

std::vector<Node> inline_functions(const std::vector<StoredNode>& nodes, const Functions& functions) {
  Inliner inliner(functions);
  for (const StoredNode& node : nodes) inliner.add(static_cast<const Node&>(node), 0);
  return std::move(inliner.nodes);
}

}  // namespace cj::onnx
