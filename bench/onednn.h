#pragma once

#include <functional>
#include <string>
#include <vector>

#include "templates/conv/convolution.h"

namespace cj::bench {

std::string onednn_version();

/// oneDNN's ways to run a plain f32 convolution on NCHW or NHWC, with the filter reordered
/// beforehand: directly, and through reorders to the layouts that it prefers. None if it was not found.
std::vector<std::function<void()>> onednn_ways(const conv::Convolution& conv, void* x, void* w, void* y);

}  // namespace cj::bench
