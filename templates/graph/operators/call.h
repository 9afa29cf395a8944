// What the definition of one of ONNX's operators is given. It returns the outputs, in terms of the graph's primitives.
#pragma once

#include "templates/graph/ir/term.h"
#include "templates/graph/model.h"

namespace cj::graph {

/// Every reading throws an error that names the input or the attribute, if it is missing or of the wrong kind.
class Call {
 public:
  Call(Graph& graph, const Model::Node& node, int64_t opset, std::vector<std::optional<Term>> inputs)
      : graph(graph), opset(opset), node_(node), inputs_(std::move(inputs)) {}

  Graph& graph;
  const int64_t opset;

  /// The same attributes with other inputs.
  Call with(std::vector<std::optional<Term>> inputs) const { return {graph, node_, opset, std::move(inputs)}; }

  size_t size() const { return inputs_.size(); }
  const std::vector<std::string>& outputs() const { return node_.outputs; }
  bool has(size_t input) const { return input < size() && inputs_[input]; }
  Term operator[](size_t input) const;
  Terms all() const;
  /// It must be of a real type, and have at least this rank.
  Term real(size_t input, int least_rank = 0) const;
  /// Of an input that decides a shape, and so must be a constant.
  Numbers numbers(size_t input) const;

  const Model::Attribute* find(std::string_view name) const;
  Number number(std::string_view name, std::optional<Number> fallback = {}) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  /// The position of the text among `words`, of which the first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> words) const;
  /// What early opsets give in an attribute, and later ones in an input.
  std::optional<Numbers> numbers(std::string_view name, size_t input = SIZE_MAX) const;
  std::optional<Shape> integers(std::string_view name, size_t input = SIZE_MAX) const;
  Shape required_integers(std::string_view name, size_t input = SIZE_MAX) const;
  /// It has `count` integers, none below `least`.
  Shape for_each_axis(std::string_view name, size_t count, int64_t least, std::optional<int64_t> fallback) const;

 private:
  const Model::Node& node_;
  std::vector<std::optional<Term>> inputs_;
};

/// It may count from the end.
int axis_of(int64_t axis, int rank);
/// They must be distinct.
Axes axes_of(const Shape& axes, int rank);
/// A vector along one axis of a tensor of that rank.
Term along(Term vector, int axis, int rank);

using Definition = Terms (*)(const Call&);
struct Operator {
  std::string_view name;
  Definition define;
};

/// Null if there is none.
Definition definition_named(std::string_view name);

std::span<const Operator> elementwise_operators();
std::span<const Operator> layer_operators();
std::span<const Operator> quantized_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> shape_operators();

}  // namespace cj::graph
