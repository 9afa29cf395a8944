#pragma once

#include <string>
#include <vector>

#include "compiler/target/target.h"

namespace cj::cuda {

/// The compute capabilities that have a description, in rising order.
std::vector<int> known_generations();
/// With the multiprocessors of a typical device. An unknown generation is like the last known one before it.
Target target_for(int generation);
inline std::string isa_of(int generation) { return "sm_" + std::to_string(generation); }

}  // namespace cj::cuda
