#pragma once

#include <cstdint>

namespace cj {

inline constexpr int cache_line_bytes = 64;

/// What templates and back ends may know of the machine that they generate code for.
struct Target {
  int vector_bytes = 32;
  int vector_registers = 16;
  int vector_passes = 1;            // through units that are narrower than a vector, for each instruction
  int shuffle_bytes = 16;           // shuffles are cheapest within pieces of this size, or of whole pieces
  bool broadcast_operands = false;  // arithmetic can broadcast an operand from memory, with no register
  bool masks_lanes = false;  // arithmetic can leave out the lanes that fail a comparison

  // Data caches of one core.
  std::int64_t l1_bytes = 32 << 10;
  std::int64_t l1_ways = 8;
  std::int64_t l2_bytes = 512 << 10;

  std::int64_t threads = 1;
};

}  // namespace cj
