// The IR's operations on LLVM's vectors. None becomes a call, whatever the instruction set lacks.
#pragma once

#include "compiler/ir/ir.h"
#include "compiler/llvm/writer.h"
#include "compiler/target/cpu.h"

namespace cj::llvm {

/// The half types are their bits.
std::string element_type(ir::Scalar scalar);
std::string vector_type(std::string_view element, int lanes);
inline std::string vector_type(ir::Type type) { return vector_type(element_type(type.scalar), type.lanes); }

Typed constant(ir::Type type, double number);
Typed compute(Writer& out, Isa isa, ir::Op op, ir::Type type, const std::array<Typed, 4>& operands);
/// Lane i is lane lanes[i] of the two laid end to end.
Typed shuffle(Writer& out, std::string_view element, const Typed& a, const Typed& b, const std::vector<int>& lanes);

}  // namespace cj::llvm
