// The operators by their definitions, in f64. It shares only the parser with the compiler.
#pragma once

#include "runtime/cli/trial.h"

namespace cj::cli {

struct Expected {
  Array values;
  double typical_norm = 0;  // of one sum; it stands in for a norm that is smaller by chance
};

/// `tensors` has every tensor's elements before the run.
Expected reference(std::string_view problem, const Arrays& tensors);

/// The norm of the difference over that of the expected values. Infinite if their NaNs or infinities differ.
double relative_error(const Array& actual, const Expected& expected);

constexpr double error_bound(ir::Scalar scalar) { return scalar == ir::Scalar::f32 ? 2e-5 : 1e-12; }

struct Verdict {
  double error, bound;
  bool passes() const { return error <= bound; }
};
/// Runs a fresh trial once, and compares its output with the reference.
Verdict run_and_check(const Kernel& kernel, const Trial& trial);

}  // namespace cj::cli
