#pragma once

#include "runtime/jit/kernel.h"
#include "templates/graph/lower/link.h"

namespace cj {

/// The code of a model. Its stages are those of the calls in turn, each of which is given its own arguments.
std::unique_ptr<const Executable> make_sequence(const std::vector<std::shared_ptr<const Kernel>>& steps,
                                                const std::vector<graph::Linked::Call>& calls);
/// The same on a GPU. `memory` lasts for as long as its work may need it.
std::unique_ptr<const cuda::Module> make_sequence(const std::vector<std::shared_ptr<const Kernel>>& steps,
                                                  const std::vector<graph::Linked::Call>& calls,
                                                  const cuda::Device& device, cuda::Lease::Needs memory);
/// A stage of a step, in terms of the model's phase and arguments.
cuda::Launch as_called(cuda::Launch launch, const graph::Linked::Call& call);

}  // namespace cj
