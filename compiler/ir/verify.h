#pragma once

#include "compiler/ir/ir.h"

namespace cj::ir {

/// Throws an internal error that names the first rule which the program breaks.
void verify(const Program& program);

/// Whether a bulk copy may read through it. Its buffer and its lines do not matter.
bool is_within_limits(const TensorMap& map, Scalar scalar);

}  // namespace cj::ir
