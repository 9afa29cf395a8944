#pragma once

#include <cstdint>

namespace cj::simulator {

/// Instructions and requests are those of whole warps.
struct Counters {
  std::int64_t launches, allocations, synchronizations;  // a graph is one launch
  std::int64_t updated_nodes, loaded_modules;            // the second is less those that were unloaded
  std::int64_t used_bytes, sector_bytes;  // of global memory: the distinct bytes of each request, and its whole sectors
  // In main loops: those around each function's busiest multiply-add.
  std::int64_t instructions, multiply_adds, matrix_products;
  std::int64_t wavefronts, least_wavefronts;  // of shared memory: as they are, and as they would be with no conflict
};

}  // namespace cj::simulator
