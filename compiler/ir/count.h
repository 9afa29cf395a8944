#pragma once

#include "compiler/ir/ir.h"

namespace cj::ir {

/// The arithmetic that one run does on a CPU, in lanes; a multiply-add counts twice. It follows the loops and the
/// guards without any data, as if every fetch read a zero.
double count_operations(const Program& program);

}  // namespace cj::ir
