#pragma once

#include <cstdint>

namespace cj {

inline constexpr int cache_line_bytes = 64, page_bytes = 4096;
inline constexpr int warp_threads = 32, warpgroup_threads = 128;

/// A GPU is a number of multiprocessors, each of which runs several tasks at a time.
struct Gpu {
  int generation = 0;  // the compute capability, as in sm_80
  std::int64_t multiprocessors = 0;
  // Of one multiprocessor.
  std::int64_t threads = 0, tasks = 0, shared_bytes = 0;
  std::int64_t registers = 1 << 16;
  std::int64_t task_shared_bytes = 0;  // the most for one task
  std::int64_t f64_slowdown = 2;       // beside f32
  bool has_matrix_units = false;       // and asynchronous copies
  bool has_warpgroups = false;         // and bulk copies; code that uses them runs on no other generation

  /// The tasks that one multiprocessor can hold at a time.
  std::int64_t resident_tasks(std::int64_t threads_in_task, std::int64_t thread_registers,
                              std::int64_t task_bytes) const;
};

struct Machine;

/// A set of the multipliers that some processors add to their instruction set.
enum class Extensions : unsigned {
  none = 0,
  byte_dots = 1,  // of unsigned with signed bytes; the dot product of halves is then one instruction too
  bf16_dots = 2,
  signed_byte_dots = 4,
  tiles = 8,  // of bytes and of bf16
};
constexpr Extensions operator|(Extensions a, Extensions b) {
  return static_cast<Extensions>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr Extensions operator&(Extensions a, Extensions b) {
  return static_cast<Extensions>(static_cast<unsigned>(a) & static_cast<unsigned>(b));
}
constexpr bool includes(Extensions all, Extensions some) { return (all & some) == some; }

constexpr Extensions without_tiles(Extensions all) {
  return all & static_cast<Extensions>(~static_cast<unsigned>(Extensions::tiles));
}

/// What templates and back ends may know of the machine that they generate code for.
struct Target {
  int vector_bytes = 32;
  int vector_registers = 16;
  int vector_passes = 1;            // through units that are narrower than a vector, for each instruction
  int shuffle_bytes = 16;           // shuffles are cheapest within pieces of this size, or of whole pieces
  bool broadcast_operands = false;  // arithmetic can broadcast an operand from memory, with no register
  bool masks_lanes = false;         // arithmetic can leave out the lanes that fail a comparison
  bool picks_bytes = true;          // it has `Op::pick_bytes`
  Extensions extensions = Extensions::none;

  // Data caches of one core.
  std::int64_t l1_bytes = 32 << 10;
  std::int64_t l1_ways = 8;
  std::int64_t l2_bytes = 512 << 10;
  std::int64_t l3_share_bytes = 10 << 20;  // beyond which data is worth prefetching
  bool has_distant_l3 = false;             // so far that only the hardware's own prefetchers keep up with a stream
  bool has_cold_filter = false;            // between two runs, a network's other layers push it out of all caches
  const Machine* machine = nullptr;        // the cost model's prices, if not the general ones

  std::int64_t threads = 1;
  Target with_threads(std::int64_t count) const {
    Target shared = *this;
    shared.threads = count;
    return shared;
  }

  Gpu gpu;
  bool is_gpu() const { return gpu.multiprocessors > 0; }
};

/// AVX2 with FMA, or AVX-512 F, BW, DQ and VL. Caches are left at their defaults.
constexpr Target avx2_target() { return {.vector_bytes = 32, .vector_registers = 16}; }
constexpr Target avx512_target() {
  return {.vector_bytes = 64, .vector_registers = 32, .broadcast_operands = true, .masks_lanes = true};
}

}  // namespace cj
