#pragma once

#include <string>
#include <vector>

#include "compiler/target/target.h"

namespace cj::cuda {

/// The GPUs that have a description, in rising order. One with warpgroups also comes without them, just before.
std::vector<Gpu> known_gpus();
/// With the multiprocessors of a typical device. An unknown generation is like the last known one before it.
Gpu gpu_of(int generation);
inline Target target_for(const Gpu& gpu) { return {.vector_bytes = 16, .picks_bytes = false, .gpu = gpu}; }

inline std::string isa_of(int generation) { return "sm_" + std::to_string(generation); }
inline std::string isa_of(const Gpu& gpu) { return isa_of(gpu.generation) + (gpu.has_warpgroups ? "a" : ""); }

}  // namespace cj::cuda
