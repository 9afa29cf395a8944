#include "runtime/tools/measure/check.h"

#include <algorithm>
#include <cmath>

#include "templates/operators.h"

namespace cj::measure {

double relative_error(const Array& actual, const Expected& expected) {
  double difference = 0, size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected.values[i];
    const double slack = expected.slack < 1 ? expected.slack * (1 + std::abs(wanted)) : expected.slack;
    const bool is_near = std::isfinite(wanted) && std::abs(actual[i] - wanted) <= slack;
    if (actual[i] != wanted && !is_near && !(std::isnan(actual[i]) && std::isnan(wanted)))
      difference += std::pow(actual[i] - wanted, 2);
    size += std::isfinite(wanted) ? wanted * wanted : 0;
  }
  if (!std::isfinite(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference) / std::max(std::sqrt(size), expected.typical_norm);
}

Verdict compare(const Kernel& kernel, const Trial& trial, const Outputs& expected) {
  Verdict verdict{0, error_bound(kernel.rounds_to_tf32 ? ir::Scalar::f16 : element_type(kernel.arguments))};
  // The tensors of a loop may differ in type.
  for (const Argument& tensor : kernel.arguments) {
    if (tensor.has_any_rank) verdict.bound = std::max(verdict.bound, error_bound(tensor.scalar));
  }
  for (const auto& [name, output] : expected) {
    const Array actual = trial.read(name);
    const double error = name != "indices" ? relative_error(actual, output) : actual == output.values ? 0 : INFINITY;
    verdict.error = std::max(verdict.error, error);
  }
  if (std::ranges::count(kernel.arguments, "nonzeros", &Argument::name) > 0) {
    const Array y = trial.read("y");
    if (trial.read("nonzeros").front() != static_cast<double>(std::ssize(y) - std::ranges::count(y, 0)))
      verdict.error = INFINITY;
  }
  return verdict;
}

bool keeps_gaps(const Kernel& kernel, const Trial& trial) {
  for (size_t i = 0; i < kernel.arguments.size(); ++i) {
    const Argument& output = kernel.arguments[i];
    if (output.role != Role::output || output.index_bound > 0 || output.layout.span() == element_count(output.shape))
      continue;
    const int size = ir::bytes_of(output.scalar);
    const auto filler = static_cast<std::byte>(output.layout.block > 1 ? 0 : 0xff);
    const std::byte* const memory = trial.fetch(i);
    std::vector<std::byte> rest(memory, memory + output.bytes());
    for_each_offset(output, [&](int64_t offset) { std::fill_n(rest.begin() + offset * size, size, filler); });
    if (std::ranges::count(rest, filler) != std::ssize(rest)) return false;
  }
  return true;
}

Verdict run_and_check(const Kernel& kernel, const Trial& trial) {
  const Arrays tensors = trial.read_all();
  trial.run();
  return compare(kernel, trial, reference(*parse_problem(kernel.problem), tensors));
}

}  // namespace cj::measure
