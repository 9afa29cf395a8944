#pragma once

#include <functional>
#include <string_view>

#include "compiler/ir/ir.h"

namespace cj::passes {

/// Splits each loop marked `partition` into edges and an interior, and resolves every guard, let
/// and loop that the variables' ranges decide. Beyond a cap on code size, edges keep their guards.
ir::Program partition(const ir::Program& program);

/// Removes assignments and lets that nothing reads, and loops and guards that are left empty.
void remove_dead_code(ir::Program& program);

using Observer = std::function<void(std::string_view pass, const ir::Program&)>;

/// Runs all the passes. `observe` sees the template's program, and the result of each pass.
ir::Program lower(ir::Program program, const Observer& observe = {});

}  // namespace cj::passes
