// Writes ONNX Runtime's nodes into a model of convjit's.
#pragma once

#include <set>

#include "runtime/bindings/onnxruntime/boundary.h"

namespace cj::ort {

class Draft {
 public:
  explicit Draft(const Ort::ConstGraph& graph);

  const convjit::Model& model() const { return model_; }
  bool has(const Ort::ConstValueInfo& value) const { return names_.contains(value.GetName()); }

  // These three pass over a tensor whose type convjit lacks.
  void add_input(const Ort::ConstValueInfo& value, bool with_shape, cj_role role = CJ_ROLE_INPUT);
  void add_constant(const Ort::ConstValueInfo& value);
  void declare(const Ort::ConstValueInfo& value);
  /// Given an objection, or if it finds one, it returns that, and adds a node that cannot run in this one's place.
  std::string add_node(const Ort::ConstNode& node, std::string objection = "");
  void add_output(const Ort::ConstValueInfo& value);
  /// The shape has as many elements as the tensor.
  void add_constant(const std::string& name, const Ort::ConstValue& tensor, const std::vector<std::int64_t>& shape);

 private:
  convjit::Model model_;
  std::set<std::string> names_;
};

/// With those that its branches or its body read, and without those that are left out.
std::vector<Ort::ConstValueInfo> inputs_of(const Ort::ConstNode& node);
/// It is empty if the rank is unknown, and has -1 for an open extent.
std::vector<std::int64_t> declared_shape(const Ort::ConstValueInfo& value);
bool is_half(const Ort::ConstValueInfo& value);
/// Whether it has many real numbers, and so decides no shape.
bool is_weight(const Ort::ConstValueInfo& constant);

}  // namespace cj::ort
