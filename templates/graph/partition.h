// Finds the parts of a model that are worth running here, for a host that runs the other nodes itself.
#pragma once

#include "templates/graph/model.h"

namespace cj::graph {

struct Verdict {
  int part = -1;      // or -1 if the node is left
  std::string cause;  // of that
};

/// One for each node. The nodes must be in order, and may read tensors that the model lacks. No path leaves a part and
/// comes back to it. With `takes_all`, it also takes the parts that are not expected to gain.
std::vector<Verdict> partition(const Model& model, bool takes_all);

}  // namespace cj::graph
