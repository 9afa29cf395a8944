// Joins the programs of a graph's steps into one. Its arguments are the model's inputs and outputs, `packed`,
// `scratch`, a pool of small literals, and then the large ones, which only its prepare stages read.
#pragma once

#include "templates/graph/lower/steps.h"

namespace cj::graph {

struct Linked {
  ir::Program program;
  std::string pool;
  std::vector<Array> literals;
  std::string recipe;                // with the forms of the filters, it decides what `packed` holds
  std::vector<size_t> first_stages;  // by step
};

/// `programs` has one for each step.
Linked link(const Graph& graph, size_t inputs, const Steps& steps, std::vector<ir::Program> programs);

}  // namespace cj::graph
