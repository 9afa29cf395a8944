// Conversions between the values in registers and the narrower elements that memory holds.
#pragma once

#include "compiler/ir/ir.h"
#include "compiler/x86/writer.h"

namespace cj::x86 {

/// `load` reads elements of the type `stored`. Returns the last instruction, which has no result yet.
Instruction widen(Writer& writer, const Instruction& load, ir::Scalar stored, ir::Type type);
/// Returns a register whose low bytes are the elements to store. For bf16 it overwrites the mask of comparisons.
Register narrow(Writer& writer, bool avx512, Register value, ir::Type type, ir::Scalar stored);

}  // namespace cj::x86
