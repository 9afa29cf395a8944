// Reads the assembler's output with nvdisasm, which has to be on the path.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/options/options.h"
#include "templates/operator/problem.h"

namespace cj::bench {

/// In the default schedule's loop that multiplies most, the instructions for each whose name starts with `multiplier`.
/// A short sum may have no loop.
std::optional<double> instructions_per_product(const Problem& problem, const Options& options,
                                               std::string_view multiplier);

}  // namespace cj::bench
