#include "runtime/cli/check.h"

#include <algorithm>
#include <cmath>

namespace cj::cli {

double relative_error(const Array& actual, const Expected& expected) {
  double difference = 0, size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected.values[i];
    if (actual[i] != wanted && !(std::isnan(actual[i]) && std::isnan(wanted)))
      difference += std::pow(actual[i] - wanted, 2);
    size += std::isfinite(wanted) ? wanted * wanted : 0;
  }
  if (!std::isfinite(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference) / std::max(std::sqrt(size), expected.typical_norm);
}

Verdict compare(const Kernel& kernel, const Trial& trial, const Outputs& expected) {
  Verdict verdict{0, error_bound(kernel.rounds_to_tf32 ? ir::Scalar::f16 : kernel.arguments.front().scalar)};
  for (const auto& [name, output] : expected) {
    const Array actual = trial.read(name);
    const double error = name != "indices" ? relative_error(actual, output) : actual == output.values ? 0 : INFINITY;
    verdict.error = std::max(verdict.error, error);
  }
  return verdict;
}

Verdict run_and_check(const Kernel& kernel, const Trial& trial) {
  const Arrays tensors = trial.read_all();
  trial.run();
  return compare(kernel, trial, reference(*parse_problem(kernel.problem), tensors));
}

}  // namespace cj::cli
