// A plan's tree, for `show --as plan`.
#pragma once

#include "runtime/tools/cli/report.h"
#include "templates/operator/problem.h"

namespace cj::cli {

/// Each node has a `title`, its estimated `cycles` for one run, how often it `repeats`, and its `parts`.
Json outline_of(const Problem& problem, std::string_view schedule, const Target& target);
std::string as_tree(const Json& outline);

}  // namespace cj::cli
