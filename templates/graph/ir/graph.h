// A model for inputs of fixed shapes, in a few primitives. Each node has one result, and comes after its inputs.
#pragma once

#include <deque>
#include <variant>

#include "templates/graph/array.h"
#include "templates/loops/function.h"
#include "templates/loops/view.h"
#include "templates/problem/quantization.h"

namespace cj::graph {

struct Input {
  size_t number;
};
struct Literal {
  Array array;
  std::string name{};  // in the model, unless it was worked out for these shapes
};

/// Its inputs have its rank, and each of their extents is its own or 1.
struct Map {
  Function function;
};
/// Along the dimensions in which its own extent is 1.
struct Reduce {
  enum class Kind { sum, max };
  Kind kind = Kind::sum;
  double scale = 1;
};
/// Each index along the axis is a sum of some of the first input's. The second input has a row of those indices for
/// each, and the third their weights. Without weights it picks one.
struct Resample {
  int axis;
};
/// A convolution, a pooling or `lrn`. A convolution's inputs are x, w, and then those that it has of bias, scale and
/// residual. Without spatial axes it is a product of matrices.
struct Layer {
  std::string name;
  std::string keys;       // but for the input, the type, the layouts and those below; each after a space
  std::string padding{};  // its keys, which a chunk of the layer replaces
  int64_t groups = 1;
  bool has_bias = false, has_residual = false;
  Activation activation{};
  // Of a layer on 8-bit integers. Such a convolution has a scale.
  Quantization input{}, output{}, residual{};
  bool is_matrix_product = false;
  size_t prologue_operands = 0;  // beside x; in a step they follow the filter

  bool has_scale() const { return is_convolution() && ir::is_8_bit(input.scalar); }
  bool is_convolution() const { return name.starts_with("conv"); }
};

// These move no data, if the layouts allow.
struct Transpose {
  Axes order;
};
struct Reshape {};
/// A step of 0 repeats an element.
struct Slice {
  Shape starts, steps;
};
struct Concat {
  int axis;
};

using Id = int;
using Ids = std::vector<Id>;

struct Node {
  using Op = std::variant<Input, Literal, Map, Reduce, Resample, Layer, Transpose, Reshape, Slice, Concat>;

  Op op;
  Ids inputs;
  Element element = Element::f32;
  Shape shape;
  ir::Phase phase = ir::Phase::prepare;  // `run` if it depends on an input that is not constant
  std::string origin{};                  // the model's node that it is a part of

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  bool is(Function::Kind kind) const { return as<Map>() && as<Map>()->function.kind == kind; }
  bool is_constant() const { return phase == ir::Phase::prepare; }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return count_of(shape); }
  /// If it is a literal with one element.
  std::optional<double> number() const;
};

struct Graph {
  std::deque<Node> nodes;  // so that references outlast additions
  Ids outputs;
  std::string origin;                       // of the nodes that are being added
  ir::Phase earliest = ir::Phase::prepare;  // in which those run, unless they are literals
  int64_t literal_elements = 0;             // that have been worked out on the host
  int64_t largest_literal = INT64_MAX;      // that may be

  const Node& operator[](Id id) const { return nodes[id]; }
  /// Works out the node on the host, if it is small or of integers, and its inputs are literals.
  Id add(Node node);
  Id literal(Array array, std::string name = "");
  /// Throws if the host would then have worked out more than the limit. Call it before making the numbers.
  void reserve_literal(int64_t elements);
  /// Each node's readers, once for each time. A node that no output needs reads nothing.
  std::vector<Ids> readers() const;
};

}  // namespace cj::graph
