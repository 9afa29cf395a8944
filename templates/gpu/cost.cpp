#include "templates/gpu/cost.h"

namespace cj::gpu {
namespace {

constexpr double launch_cycles = 4000, wait_cycles = 500;
// In a cycle, for each multiprocessor.
constexpr double issued_threads = 128, cache_bytes = 48, memory_bytes = 12;

}  // namespace

double cycles(const Gpu& gpu, const Demand& demand) {
  const double threads = real(demand.threads_in_task);
  const double tasks =
      std::ceil(demand.threads / threads / real(gpu.multiprocessors));  // of the busiest multiprocessor
  const double resident =
      std::max(1.0, real(gpu.resident_tasks(demand.threads_in_task, demand.registers, demand.shared_bytes)));
  const double issuing = tasks * threads * demand.instructions / issued_threads;
  const double waiting = std::ceil(tasks / resident) * (demand.waits * wait_cycles + 1.5 * demand.instructions);
  const double moving = std::max(tasks * threads * demand.cache_bytes / cache_bytes,
                                 demand.memory_bytes / (memory_bytes * real(gpu.multiprocessors)));
  // The longest hides the others, though not wholly.
  return launch_cycles + 0.8 * std::max({issuing, waiting, moving}) + 0.2 * (issuing + waiting + moving);
}

double copy_cycles(const Gpu& gpu, double elements, int element_bytes, double sector_bytes) {
  return cycles(gpu, {.threads = elements,
                      .instructions = 20,
                      .cache_bytes = sector_bytes + element_bytes,
                      .memory_bytes = elements * element_bytes});
}

}  // namespace cj::gpu
