// The x86 back end: select, allocate, emit.
#pragma once

#include "compiler/executable/executable.h"
#include "compiler/ir/ir.h"
#include "compiler/target/target.h"
#include "compiler/x86/machine.h"

namespace cj::x86 {

constexpr bool is_avx512(const Target& target) { return target.vector_bytes == 64; }

Function select(const ir::Program& program, const ir::Stage& stage, const Target& target);

/// Replaces virtual registers with physical ones, spilling those that do not fit.
void allocate(Function& function, int general_registers, int vector_registers);

/// Position-independent bytes with no calls, for `void (void* const* arguments, int64_t task)` in the
/// System V convention. They run best from the start of a cache line.
std::string emit(const Function& function, const Target& target);

/// All three steps.
std::string compile(const ir::Program& program, const ir::Stage& stage, const Target& target);
MachineCode compile(const ir::Program& program, const Target& target);

}  // namespace cj::x86
