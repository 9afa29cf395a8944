// The operators by their definitions, in f64. They share only the parser with the compiler.
#pragma once

#include "runtime/tools/measure/trial.h"
#include "templates/conv/problem.h"
#include "templates/pool/problem.h"

namespace cj::measure {

struct Expected {
  Array values;
  double typical_norm = 0;  // of one sum; it stands in for a norm that is smaller by chance
  double slack = 0;  // in an 8-bit problem: how far an element may be off; for a large real one, relative to its size
};
using Outputs = std::map<std::string, Expected, std::less<>>;

/// `tensors` has every tensor's elements before the run.
Outputs reference(const Problem& problem, const Arrays& tensors);

// These leave out `accumulate`.
Outputs convolve(const conv::ConvolutionProblem& problem, const Arrays& tensors);
Outputs pool_windows(const pool::Pooling& pool, const Arrays& tensors);
Outputs evaluate_loop(const Problem& problem, const Arrays& tensors);
/// x after the prologue.
Array evaluate_prologue(const Problem& problem, const loops::Expression& expression, const Arrays& tensors);
Outputs apply_companion(const Problem& problem, const Arrays& tensors);

/// Of the finite elements.
double mean_square(const Array& array);

}  // namespace cj::measure
