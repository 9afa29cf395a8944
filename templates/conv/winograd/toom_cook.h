// Correlation along one axis with fewer products, derived from interpolation points.
#pragma once

#include "templates/conv/winograd/linear_map.h"

namespace cj::conv {

/// outputs = output(input(x) * filter(w)), where the product is taken point by point.
struct Algorithm {
  LinearMap input, filter, output;
  LinearMap from_output, to_filter;  // the transposes of those two, for the filter's gradient
  double amplification = 1;          // of rounding errors, against plain sums
  /// The variance that rounding the products gives output o is at most in proportion to
  /// output_gains[o] * sum of input_gains[i] * x[i]^2, for a filter of norm 1. The least input gain is 1.
  std::vector<double> input_gains, output_gains;

  int64_t points() const { return std::ssize(input.outputs); }
};

inline constexpr int64_t max_points_per_phase = 8;
constexpr int64_t points_per_phase(int64_t outputs, int64_t kernel, int64_t stride) {
  return outputs + ceil_divide(kernel, stride) - 1;
}

/// A stride splits the kernel into phases, each with an algorithm of its own.
const Algorithm& toom_cook(int64_t outputs, int64_t kernel, int64_t stride);

}  // namespace cj::conv
