#pragma once

#include "runtime/tools/measure/reference/reference.h"

namespace cj::measure {

/// The norm of the difference over that of the expected values. Infinite if their NaNs or infinities differ.
double relative_error(const Array& actual, const Expected& expected);

constexpr double error_bound(ir::Scalar scalar) {
  return ir::is_real(scalar) ? std::array{2e-5, 1e-12, 2e-3, 1e-2}[static_cast<int>(scalar)] : 0;
}

struct Verdict {
  double error, bound;
  bool passes() const { return error <= bound; }
};
/// By the worst output. Indices must be exact, and so must the count of the non-zeros that the trial has.
Verdict compare(const Kernel& kernel, const Trial& trial, const Outputs& expected);
/// Whether the gaps in views are as they were, and spare lanes zero.
bool keeps_gaps(const Kernel& kernel, const Trial& trial);
/// Runs a fresh trial once, and compares its outputs with the reference.
Verdict run_and_check(const Kernel& kernel, const Trial& trial);

}  // namespace cj::measure
