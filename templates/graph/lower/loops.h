// The problems for the primitives that are not layers of the library. Their arguments are the inputs, then the result.
#pragma once

#include "templates/graph/lower/inlining.h"
#include "templates/operator/problem.h"

namespace cj::graph {

/// Its view starts at the argument's first element.
struct Operand {
  ir::Scalar scalar;
  View view;
};
using SharedProblem = std::shared_ptr<const Problem>;

/// The inputs are broadcast to the result's shape. It may have the same memory as one that lies as it does.
SharedProblem map_problem(const Expression& expression, std::vector<Operand> operands);
/// The inputs are broadcast to `shape`.
SharedProblem reduce_problem(const Reduce& how, const Expression& terms, const Shape& shape,
                             std::vector<Operand> operands);
SharedProblem resample_problem(int axis, std::vector<Operand> operands);

}  // namespace cj::graph
