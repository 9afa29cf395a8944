#pragma once

#include "templates/conv/convolution.h"
#include "templates/problem.h"

namespace cj::conv {

/// `words` are those after the operator's name.
Convolution parse_convolution(Words words);
std::unique_ptr<const Problem> parse_problem(Words words);

}  // namespace cj::conv
