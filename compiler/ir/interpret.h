#pragma once

#include "compiler/ir/ir.h"

namespace cj::ir {

/// Runs one task of a verified stage. An access outside its buffer, or a variable outside its
/// stated range, is an internal error.
void interpret(const Program& program, const Stage& stage, void* const* arguments, int64_t task);

}  // namespace cj::ir
