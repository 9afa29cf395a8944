#pragma once

#include "runtime/cuda/device.h"

namespace cj::cuda {

/// For the first GPU, with all the instructions that it has.
inline std::string widest_options() {
  return Device::numbered(0).gpu.has_warpgroups ? "backend=cuda device=0 isa=sm_90a" : "backend=cuda device=0";
}

}  // namespace cj::cuda
