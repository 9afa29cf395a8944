#pragma once

#include "templates/graph/lower/loops.h"
#include "templates/graph/lower/placement.h"

namespace cj::graph {

/// One problem of a model, with the memory of its tensors.
struct Step {
  SharedProblem problem;
  std::vector<Place> places;  // by argument; the last is the result
  ir::Phase phase;
  Id node;                  // several steps may be of one node
  size_t overwritable = 0;  // the result may take the memory of so many of the last inputs

  /// Whether it has a constant filter, and so an argument `packed` after its tensors.
  bool packs() const { return problem->arguments()[places.size()].role == Role::packed; }
};

struct Steps {
  std::vector<Step> steps;  // in an order in which they can run
  std::vector<Storage> storages;
  std::vector<int64_t> lengths;  // of the input of each 1-D convolution
};

struct Lowering {
  int64_t threads = 1;
  bool is_strict = false;              // convolutions have `math=strict`
  std::vector<int64_t> first_lengths;  // when the model was first compiled; a layer with another is cut into chunks
};

/// A literal of at most this many elements, and any table, can be read when the model runs.
inline constexpr int64_t most_pooled_elements = 1 << 12;
bool is_pooled(const Graph& graph, const Storage& storage);

Steps steps_of(const Graph& graph, const Lowering& how);

}  // namespace cj::graph
