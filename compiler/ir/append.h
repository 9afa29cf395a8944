#pragma once

#include "compiler/ir/ir.h"

namespace cj::ir {

/// Where an argument of one program starts among those of another.
struct Home {
  int argument = 0;
  int64_t byte_offset = 0;
};

/// Moves the stages of one phase from `part` to the end of `whole`, where they have the phase `as`. They are for a CPU.
/// `homes` has one for each argument of `part`, as aligned as that must be.
void append(Program& whole, Program& part, Phase phase, std::span<const Home> homes, Phase as);

}  // namespace cj::ir
