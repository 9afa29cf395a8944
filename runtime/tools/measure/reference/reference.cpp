#include "runtime/tools/measure/reference/reference.h"

#include <cmath>

namespace cj::measure {

double mean_square(const Array& array) {
  double sum = 0;
  for (const double number : array) sum += std::isfinite(number) ? number * number : 0;
  return array.empty() ? 0 : sum / static_cast<double>(array.size());
}

Outputs reference(const Problem& problem, const Arrays& tensors) {
  Outputs outputs;
  if (const auto* convolution = dynamic_cast<const conv::ConvolutionProblem*>(&problem)) {
    outputs = convolve(*convolution, tensors);
  } else if (const auto* pooling = dynamic_cast<const pool::PoolingProblem*>(&problem)) {
    outputs = pool_windows(pooling->pool, tensors);
  } else if (problem.arguments().front().has_any_rank) {
    outputs = evaluate_loop(problem, tensors);
  } else {
    outputs = apply_companion(problem, tensors);
  }
  for (auto& [name, expected] : outputs) {
    if (problem.accumulate() == 0 || name == "indices") continue;
    const Array& old = tensors.at(name);
    for (size_t i = 0; i < old.size(); ++i) expected.values[i] += problem.accumulate() * old[i];
    expected.typical_norm =
        std::max(expected.typical_norm, std::abs(problem.accumulate()) * std::sqrt(mean_square(old)));
  }
  return outputs;
}

}  // namespace cj::measure
