// From a lowered program to code, through the disk cache where a compiler is slow.
#pragma once

#include "compiler/cuda/nvrtc.h"
#include "compiler/executable/executable.h"
#include "runtime/options/options.h"

namespace cj {

// `label` names an entry of the disk cache.

/// For any back end but CUDA.
std::unique_ptr<const Executable> cpu_executable(const ir::Program& program, const Options& options,
                                                 const std::string& label);

/// A driver of this major version must be able to load it; 0 stands for any.
cuda::Binary cuda_binary(const std::string& source, const std::string& isa, int driver_major, const std::string& label);

}  // namespace cj
