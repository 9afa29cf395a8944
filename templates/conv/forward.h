// The choice among the variants of the forward pass.
#pragma once

#include "templates/conv/convolution.h"
#include "templates/problem.h"

namespace cj::conv {

std::vector<Candidate> forward_candidates(const Convolution& conv, const Target& target, size_t limit);

ir::Program build_forward(const Convolution& conv, const std::vector<Argument>& arguments, std::string_view schedule,
                          const Target& target);

}  // namespace cj::conv
