#pragma once

#include <algorithm>
#include <utility>

#include "compiler/x86/x86.h"

namespace cj::test {

inline bool uses_stack(const x86::Instruction& instruction) {
  return instruction.memory.space == x86::Memory::Space::stack;
}

/// Stack accesses in those innermost loops that multiply.
inline int64_t hot_spills(const x86::Function& function) {
  int64_t count = 0;
  const x86::Instruction* head = nullptr;
  for (const x86::Instruction& instruction : function.code) {
    if (instruction.opcode == x86::Opcode::loop_head) head = &instruction;
    if (instruction.opcode != x86::Opcode::loop_end || !head) continue;
    const std::span body(std::exchange(head, nullptr), &instruction);
    if (std::ranges::count(body, x86::Opcode::multiply_add, &x86::Instruction::opcode) > 0)
      count += std::ranges::count_if(body, uses_stack);
  }
  return count;
}

}  // namespace cj::test
