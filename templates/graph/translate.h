#pragma once

#include <set>

#include "templates/graph/ir/graph.h"
#include "templates/graph/model.h"

namespace cj::graph {

/// The nodes that cannot run. Those that fail in the same way share a line.
class Refusals {
 public:
  void add(const Model::Node& node, const Error& error);
  /// Each is a cause, and then the nodes.
  std::vector<std::string> lines() const;
  /// Throws if there are any.
  void report() const;

 private:
  std::map<std::string, std::vector<std::string>> titles_;
  std::set<std::string> operators_;
  Fault fault_ = Fault::internal;
  size_t count_ = 0;
};

/// Writes the nodes of a sorted model in the graph's primitives, one by one.
class Translator {
 public:
  explicit Translator(const Model& model, int64_t largest_literal = INT64_MAX);

  void add_input(const Model::Input& input, const Shape& shape);
  /// Returns false if it lacks one of the node's inputs, and throws if the node cannot run.
  bool add(const Model::Node& node);
  /// Writes the node, or returns why it cannot run.
  std::optional<Error> try_add(const Model::Node& node);
  /// Null if it has no such tensor.
  const Node* find(std::string_view name) const;
  Graph finish() &&;

 private:
  bool is_read(const std::string& name) const;

  const Model& model_;
  Graph graph_;
  std::map<std::string, Id, std::less<>> values_;
  std::set<std::string> varying_;  // the literals that follow from shapes which the model leaves open
  bool has_open_shapes_ = false;
  size_t inputs_ = 0;
};

/// Throws an error that names every node whose operator is not supported.
void check_operators(const Model& model);
/// A sorted model for inputs of these shapes. An error names every node that fails, apart from those that read one.
Graph translate(const Model& model, const std::vector<Shape>& shapes);

}  // namespace cj::graph
