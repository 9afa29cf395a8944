#pragma once

#include "templates/graph/ir/graph.h"
#include "templates/graph/model.h"

namespace cj::graph {

/// Throws an error that names every node whose operator is not supported.
void check_operators(const Model& model);
/// A sorted model for inputs of these shapes. An error names every node that fails, apart from those that read one.
Graph translate(const Model& model, const std::vector<Shape>& shapes);

}  // namespace cj::graph
