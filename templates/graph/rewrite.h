#pragma once

#include <set>

#include "templates/graph/ir/term.h"

namespace cj::graph {

/// The copies of the nodes that have several readers.
using Shared = std::set<Id>;
/// Gets a node that has just been copied.
using Rule = std::optional<Term> (*)(Term node, const Shared& shared);

/// A copy of the nodes that the outputs need, with what the rule gives in place of each.
Graph rewritten(const Graph& graph, Rule rule);

}  // namespace cj::graph
