// The x86 back end: select, allocate, emit.
#pragma once

#include "compiler/executable.h"
#include "compiler/ir/ir.h"
#include "compiler/target.h"
#include "compiler/x86/machine.h"

namespace cj::x86 {

/// AVX2 with FMA, or AVX-512 F, BW, DQ and VL. Caches are left at their defaults.
constexpr Target avx2_target() { return {.vector_bytes = 32, .vector_registers = 16}; }
constexpr Target avx512_target() {
  return {.vector_bytes = 64, .vector_registers = 32, .broadcast_operands = true, .masks_lanes = true};
}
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
