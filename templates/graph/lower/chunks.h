// Cuts a 1-D convolution into chunks of one size. A model that sees many lengths then has few distinct problems, so a
// new length finds its kernels compiled.
#pragma once

#include "templates/conv/convolution.h"

namespace cj::graph {

/// A run of outputs as a layer of its own. As a rule only the first and the last have padding.
struct Chunk {
  ir::Range inputs, outputs;
  std::string padding;  // its keys, each after a space
};

/// Those of one image. The last ones overlap, and one from the interior comes first. There are none if the layer is
/// better left whole.
std::vector<Chunk> chunks_of(const conv::Convolution& conv, int64_t threads);

}  // namespace cj::graph
