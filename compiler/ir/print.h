#pragma once

#include "compiler/ir/ir.h"

namespace cj::ir {

std::string to_string(const Index& index);
std::string to_string(const Program& program);

}  // namespace cj::ir
