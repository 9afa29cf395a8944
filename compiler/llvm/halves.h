// Conversions between vectors of f32 and the bits of f16 or bf16. None becomes a call.
#pragma once

#include "compiler/ir/ir.h"
#include "compiler/llvm/writer.h"

namespace cj::llvm {

Typed from_halves(Writer& out, Isa isa, ir::Type halves, const Typed& bits);
/// Rounds to the nearest, with ties to even.
Typed to_halves(Writer& out, Isa isa, ir::Type halves, const Typed& floats);

}  // namespace cj::llvm
