#pragma once

#include "templates/graph/ir/graph.h"
#include "templates/loops/expression.h"

namespace cj::graph {

/// Which nodes have no memory, since the elementwise functions and reductions that read them work them out in
/// registers.
std::vector<bool> inlined_nodes(const Graph& graph, const std::vector<Ids>& readers);

/// Of a map, or of a reduction's terms. It also gives the nodes that it reads from memory.
std::pair<Expression, Ids> expression_of(const Graph& graph, const std::vector<bool>& is_inlined, Id root);

}  // namespace cj::graph
