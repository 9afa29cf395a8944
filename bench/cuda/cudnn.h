#pragma once

#include <functional>
#include <string>

#include "bench/cuda/operands.h"

namespace cj::bench {

/// Each enqueues the same pass with cuDNN, on the operands and the stream. A convolution has the plans that cuDNN's
/// heuristics rank first, and what cuDNN cannot do has none. It is for NCHW or NHWC, with filters in the same order.
std::vector<std::function<void()>> cudnn_ways(const Problem& problem, const Operands& operands, void* stream);
std::string cudnn_version();

}  // namespace cj::bench
