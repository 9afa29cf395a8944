// Lists the layers of a model, even if only some of its nodes can run.
#pragma once

#include "runtime/options/options.h"
#include "runtime/tools/lists/problem_list.h"
#include "templates/graph/model.h"

namespace cj::importing {

struct ModelLayers {
  std::vector<ListedProblem> problems;       // as they run, with their fused keys and their layouts
  std::vector<std::string> skipped;          // each is a cause, and then the nodes
  std::vector<graph::Model::Input> tensors;  // those whose shapes are known, but for constants
};

/// The result of a node that is skipped counts as an input, if the file gives its shape.
ModelLayers layers_of(const graph::Model& model, const std::vector<graph::Shape>& shapes, const Options& options);

}  // namespace cj::importing
