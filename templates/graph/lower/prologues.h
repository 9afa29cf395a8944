#pragma once

#include "templates/graph/lower/step.h"

namespace cj::graph {

/// Makes each map that only one convolution reads the prologue of that convolution.
Steps fuse_prologues(Steps steps);

}  // namespace cj::graph
