#pragma once

#include "templates/graph/lower/step.h"

namespace cj::graph {

struct Lowering {
  int64_t threads = 1;
  std::string_view math;               // of the convolutions, or empty for the default
  std::vector<int64_t> first_lengths;  // when the model was first compiled; a layer with another is cut into chunks
};

/// A literal of at most this many elements, and any table, can be read when the model runs.
inline constexpr int64_t most_pooled_elements = 1 << 12;
bool is_pooled(const Graph& graph, const Storage& storage);

Steps steps_of(const Graph& graph, const Lowering& how);

}  // namespace cj::graph
