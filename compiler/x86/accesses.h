#pragma once

#include "compiler/ir/ir.h"
#include "compiler/x86/writer.h"

namespace cj::x86 {

/// Elements in memory, and the type of the vector that they fill or come from.
struct Access {
  Memory memory;
  ir::Scalar stored;
  int count;
  ir::Type type;
  bool is_streamed;
};

/// Returns the last instruction, which has no result yet. No byte past the elements is read.
Instruction select_load(Writer& writer, bool avx512, const Access& access, bool broadcast);
void select_store(Writer& writer, bool avx512, const Access& access, Register value);

}  // namespace cj::x86
