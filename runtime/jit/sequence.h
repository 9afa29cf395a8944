#pragma once

#include "runtime/jit/kernel.h"
#include "templates/graph/lower/link.h"

namespace cj {

/// The code of a model. Its stages are those of the calls in turn, each of which is given its own arguments.
std::unique_ptr<const Executable> make_sequence(const std::vector<std::shared_ptr<const Kernel>>& steps,
                                                const std::vector<graph::Linked::Call>& calls);

}  // namespace cj
