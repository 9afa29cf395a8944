// What the stages of a GPU count for the cost model.
#pragma once

#include "templates/gpu/items.h"
#include "templates/plan/cost.h"

namespace cj::gpu {

/// Of one stage.
struct Demand {
  Price kind = Price::cycle;  // a factor on all of it
  double threads = 0;         // in all
  // Of each thread.
  double instructions = 0;
  double matrix_slots = 0;  // the issue slots for which the matrix units are busy
  double waits = 1;         // for memory, one after another
  double cache_bytes = 0;   // in the sectors that it asks for
  double rounds = 0;        // of bulk copies
  double bulk_bytes = 0;    // its share of theirs
  int64_t registers = 48;

  double memory_bytes = 0;  // in all
  int64_t threads_in_task = task_threads, shared_bytes = 0;
};

void count(const Tally& tally, const Demand& demand);
/// A stage that reads elements with this many bytes of sectors each, and writes them in order.
void count_copy(const Tally& tally, double elements, int element_bytes, double sector_bytes);

/// The issue slots of one arithmetic instruction.
inline double slots(const Gpu& gpu, ir::Scalar scalar) {
  return scalar == ir::Scalar::f64 ? real(gpu.f64_slowdown) : 1;
}
/// The bytes of sectors for a thread that reads `bytes`, this far from where its neighbour does.
inline double sector_bytes(double bytes, double distance) { return std::max(bytes, std::min(distance, 32.0)); }

}  // namespace cj::gpu
