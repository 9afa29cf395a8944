#pragma once

#include "compiler/ir/ir.h"

namespace cj::ir {

/// Throws an internal error that names the first rule which the program breaks.
void verify(const Program& program);

}  // namespace cj::ir
