#pragma once

#include "compiler/ir/ir.h"
#include "compiler/llvm/writer.h"

namespace cj::llvm {

/// `type` is that of the sum.
Typed dot_product(Writer& out, Isa isa, ir::Op op, ir::Type type, const Typed& a, const Typed& b, const Typed& sum);
/// What a function with this operation adds to its target's features, after a comma. It is empty for most.
const char* feature_for(Isa isa, ir::Op op);

}  // namespace cj::llvm
