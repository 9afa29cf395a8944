// The one path from a problem to code.
#pragma once

#include "compiler/passes/passes.h"
#include "runtime/kernel.h"
#include "runtime/options.h"

namespace cj {

/// The one that the options name, or else the cost model's. Throws if the back end lacks the problem's type.
std::string choose_schedule(const Problem& problem, const Options& options);

ir::Program lowered_program(const Problem& problem, std::string_view schedule, const Target& target,
                            const passes::Observer& observe = {});

/// Grows `packed` and `scratch` to what the program needs.
void make_room(std::vector<Argument>& arguments, const ir::Program& program);

std::shared_ptr<const Kernel> specialize(const Problem& problem, const Options& options);

}  // namespace cj
