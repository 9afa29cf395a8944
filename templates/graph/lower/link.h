// Gives the arguments of each step a home among those of the whole model. Those are its inputs and outputs, `packed`,
// `scratch`, a pool of small literals, and then the large ones, which only the prepare phase reads.
#pragma once

#include "templates/graph/lower/step.h"

namespace cj::graph {

/// What a step's plan needs beside its tensors.
struct Needs {
  int64_t packed = 0, scratch = 0;  // bytes
  std::uint64_t form = 0;           // of its packed filter; the chunks of a layer share one if they can
};

/// Where an argument of a step starts among those of the model.
struct Home {
  int argument = 0;
  int64_t byte_offset = 0;
};

struct Linked {
  /// Runs the stages that a step has in one phase.
  struct Call {
    size_t step;
    ir::Phase phase;
    ir::Phase as;             // the model's phase; all of a step that has only constant inputs prepares
    std::vector<Home> homes;  // by argument
  };

  std::vector<Call> calls;
  int64_t packed = 0, scratch = 0;  // bytes
  std::string pool;
  std::vector<Array> literals;
  std::string recipe;  // it decides what `packed` holds
};

/// `needs` has one for each step.
Linked link(const Graph& graph, size_t inputs, const Steps& steps, std::span<const Needs> needs);

}  // namespace cj::graph
