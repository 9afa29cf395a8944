// What a call's arguments must be, since generated code trusts them.
#pragma once

#include "templates/problem/argument.h"

namespace cj {

/// The device is -1 for the host.
void check_pointers(const std::vector<Argument>& arguments, ir::Phase phase, void* const* pointers, int device);
/// Of sparse patterns and probabilities, in the host's memory.
void check_contents(const std::vector<Argument>& arguments, ir::Phase phase, void* const* pointers);

}  // namespace cj
