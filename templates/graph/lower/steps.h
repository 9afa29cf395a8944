#pragma once

#include "templates/graph/lower/loops.h"
#include "templates/graph/lower/placement.h"

namespace cj::graph {

/// One problem of a model, with the memory of its tensors.
struct Step {
  SharedProblem problem;
  std::vector<Place> places;  // by argument; the last is the result
  ir::Phase phase;
  std::string origin;
  bool has_text = false;    // `cj_compile` takes its problem, and the tuner may tune it
  size_t overwritable = 0;  // the result may take the memory of so many of the last inputs
};

struct Steps {
  std::vector<Step> steps;  // in an order in which they can run
  std::vector<Storage> storages;
};

/// A literal of at most this many elements, and any table, can be read when the model runs.
inline constexpr int64_t most_pooled_elements = 1 << 12;
bool is_pooled(const Graph& graph, const Storage& storage);

Steps steps_of(const Graph& graph);

}  // namespace cj::graph
