// A program as LLVM's IR, in text.
#pragma once

#include "compiler/ir/ir.h"
#include "compiler/llvm/writer.h"
#include "compiler/target/cpu.h"

namespace cj::llvm {

std::string function_name(const ir::Program& program, size_t stage);

/// Defines `void name(ptr arguments, i64 task)`. `linkage` is empty, or ends with a space.
void write_stage(Writer& out, const ir::Program& program, const ir::Stage& stage, Isa isa, std::string_view linkage,
                 std::string_view name);

/// A module with a function for each stage.
std::string write_source(const ir::Program& program, Isa isa);

}  // namespace cj::llvm
