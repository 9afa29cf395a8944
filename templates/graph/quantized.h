// A quantized model says what it means in real numbers, between nodes that dequantize and quantize. These rules move
// those nodes until they cancel or become part of a layer, so that tensors stay 8-bit. What is left runs in f32.
#pragma once

#include "templates/graph/rewrite.h"

namespace cj::graph {

/// Lets layers read the integers themselves. Convolutions then give f32.
std::optional<Term> compute_on_integers(Term node, const Shared& shared);
/// Lets such a convolution quantize its result, once it has its epilogue.
std::optional<Term> fuse_quantization(Term node, const Shared& shared);

}  // namespace cj::graph
