// A model as its author gave it: ONNX's operators on named tensors, for inputs of any shape.
#pragma once

#include <map>

#include "templates/graph/array.h"

namespace cj::graph {

struct Model {
  /// A number or a list of numbers is an array too.
  struct Attribute {
    Array array;
    std::string text;
  };
  using Attributes = std::map<std::string, Attribute, std::less<>>;

  struct Node {
    std::string op, name;
    std::vector<std::string> inputs, outputs;  // one that is left out has no name
    Attributes attributes;
    std::string objection;  // if it cannot run for a reason that only its reader could see

    /// For messages.
    std::string title() const;
  };

  struct Input {
    std::string name;
    Element element = Element::f32;
    std::optional<Shape> shape;        // with -1 where any extent will do
    std::vector<std::string> symbols;  // of those extents, if any; equal ones must agree
    bool is_constant = false;          // only `prepare` reads it

    /// Whether it leaves its rank or any extent open.
    bool is_open() const;
    /// Throws if it is open.
    Shape fixed_shape() const;
  };

  int64_t opset = 0;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Array, std::less<>> constants;
  std::vector<Node> nodes;
  std::vector<Input> declared;  // what its file says of the results of nodes; only an import or a partition uses it

  /// Puts each node after those that it reads, and drops those that no output needs. Throws if a name is given twice or
  /// never, or if there is a cycle.
  void sort();
  /// Throws unless the shapes, one for each input, are as declared.
  void check_shapes(const std::vector<Shape>& shapes) const;
};

}  // namespace cj::graph
