// What a call's arguments must be, since generated code trusts them.
#pragma once

#include "templates/argument.h"

namespace cj {

void check_pointers(const std::vector<Argument>& arguments, ir::Phase phase, void* const* pointers);
/// Of sparse patterns and probabilities, in the host's memory.
void check_contents(const std::vector<Argument>& arguments, ir::Phase phase, void* const* pointers);

}  // namespace cj
