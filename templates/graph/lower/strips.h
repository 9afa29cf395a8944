// Chooses the chains of steps that are fused on strips, and the height of those. An elementwise step so becomes the
// prologue or the epilogue of a layer, and a layer is joined to its pooling, to a sum of its result, or to other
// layers.
#pragma once

#include "templates/graph/lower/step.h"

namespace cj::graph {

/// Where the cost model expects a gain. Given a height, it fuses all that it can at that height, or nothing at 0.
Steps fuse_on_strips(Steps steps, const Target& target, std::optional<int64_t> height = {});

}  // namespace cj::graph
