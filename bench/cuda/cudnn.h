#pragma once

#include <functional>
#include <string>

#include "bench/cuda/operands.h"

namespace cj::bench {

/// Enqueues the same pass with cuDNN's fastest algorithm, on the operands and the stream.
/// Empty if cuDNN has no such operation. It is for f32 and f16 in NCHW or NHWC, with filters in the same order.
std::function<void()> cudnn_way(const Problem& problem, const Operands& operands, void* stream);
std::string cudnn_version();

}  // namespace cj::bench
