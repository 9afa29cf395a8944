// The way into the templates: from a problem's text to the operator that can plan and build it.
#pragma once

#include "templates/operator/problem.h"

namespace cj {

std::unique_ptr<const Problem> parse_problem(std::string_view text);

}  // namespace cj
