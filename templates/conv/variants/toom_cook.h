// Correlation along one axis with fewer products, derived from interpolation points.
#pragma once

#include "templates/conv/variants/linear_map.h"

namespace cj::conv {

/// outputs = output(input(x) * filter(w)), where the product is taken point by point.
struct Algorithm {
  LinearMap input, filter, output;
  LinearMap from_output, to_filter;  // the transposes of those two, for the filter's gradient
  double amplification = 1;          // of rounding errors, against plain sums

  int64_t points() const { return std::ssize(input.outputs); }
};

inline constexpr int64_t max_points_per_phase = 8;
constexpr int64_t points_per_phase(int64_t outputs, int64_t kernel, int64_t stride) {
  return outputs + ceil_divide(kernel, stride) - 1;
}

/// A stride splits the kernel into phases, each with an algorithm of its own.
const Algorithm& toom_cook(int64_t outputs, int64_t kernel, int64_t stride);

}  // namespace cj::conv
