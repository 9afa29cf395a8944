#pragma once

#include "templates/graph/ir/graph.h"

namespace cj::graph {

/// Finds the activations that exporters spell out, such as x * sigmoid(x). Then it lets each convolution take in what
/// follows it and has no other reader: factors and addends for each channel, then a residual, then an activation. The
/// first two are folded into its constants. In a quantized model the layers also come to compute on integers.
Graph fuse_epilogues(const Graph& graph);

}  // namespace cj::graph
