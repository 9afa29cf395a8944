// Makes an object ready to run. It needs no LLVM, so a process that finds its objects on disk never loads that.
#pragma once

#include "compiler/executable/executable.h"

namespace cj::llvm {

/// For an object of `program`'s functions, which refer to nothing but their constants.
MachineCode link(std::string_view object, const ir::Program& program);

}  // namespace cj::llvm
