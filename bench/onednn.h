#pragma once

#include <functional>
#include <string>
#include <vector>

#include "templates/conv/problem.h"

namespace cj::bench {

std::string onednn_version();

/// oneDNN's ways to run a pass of a plain convolution on NCHW or NHWC: directly, and through reorders to the
/// layouts that it prefers. A constant filter is reordered beforehand. Only `u8` has a scale. None if oneDNN was not
/// found.
std::vector<std::function<void()>> onednn_ways(const conv::ConvolutionProblem& problem, void* x, void* w, void* y,
                                               void* scale);

}  // namespace cj::bench
