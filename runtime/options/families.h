#pragma once

#include "compiler/target/cpu.h"

namespace cj {

/// With the cost model's prices for a family of processors, or a generation of GPUs, if that has been timed with such
/// vectors.
Target priced(Target target, std::string_view name);
inline Target priced_target(Isa isa, const Cpu& cpu) { return priced(target_for(isa, cpu), cpu.family); }

}  // namespace cj
