#pragma once

#include "compiler/target/cpu.h"

namespace cj {

/// As `target_for`, with the cost model's prices for the processor's family if it has been timed with such vectors.
Target priced_target(Isa isa, const Cpu& cpu);

}  // namespace cj
