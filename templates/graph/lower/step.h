#pragma once

#include "templates/graph/lower/placement.h"
#include "templates/loops/loop.h"

namespace cj::graph {

/// One problem of a model, with the memory of its tensors.
struct Step {
  std::variant<Layer, Loop> work;  // a layer's `keys` include its type, `math` and `w.constant`
  std::vector<Place> places;       // by argument; the last is the result
  ir::Phase phase;
  Id node;                  // several steps may be of one node
  size_t overwritable = 0;  // the result may take the memory of so many of the last inputs
  bool is_part = false;     // of its node's work; the other parts read the same filter
  bool is_slide = false;    // it only moves the rows that a buffer keeps
  std::shared_ptr<const Problem> problem{};

  /// With the problem that does its work on its places.
  Step described() &&;
  bool reads(size_t storage) const;
  /// Whether it has a constant filter, and so an argument `packed` after its tensors.
  bool packs() const { return problem->arguments()[places.size()].role == Role::packed; }
};

struct Steps {
  std::vector<Step> steps;  // in an order in which they can run
  std::vector<Storage> storages;
  std::vector<int64_t> lengths;  // of the input of each 1-D convolution
};

/// The places are the loop's operands.
Step step_of(Loop loop, std::vector<Place> places, const std::vector<Storage>& storages, Id node);

}  // namespace cj::graph
