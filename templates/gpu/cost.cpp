#include "templates/gpu/cost.h"

namespace cj::gpu {

// The busiest multiprocessor issues instructions, waits for its loads, and moves bytes, all at once.
void count(const Tally& tally, const Demand& demand) {
  const Gpu& gpu = tally.target().gpu;
  const double tasks = std::ceil(demand.threads / real(demand.threads_in_task) / real(gpu.multiprocessors)),
               threads = tasks * real(demand.threads_in_task);
  const double resident = real(gpu.resident_tasks(demand.threads_in_task, demand.registers, demand.shared_bytes));
  tally.step("launch").add(Price::gpu_launch);
  const Tally stage = tally.step("stage"), issuing = stage.times(demand.kind),
              waiting = issuing.meanwhile().times(std::ceil(tasks / std::max(resident, 1.0))),
              moving = issuing.meanwhile().meanwhile();
  issuing.add(Price::gpu_instruction, threads * demand.instructions);
  issuing.add(Price::gpu_matrix_slot, threads * demand.matrix_slots);
  waiting.add(Price::gpu_wait, demand.waits);
  waiting.add(Price::gpu_latency, demand.instructions + demand.matrix_slots);
  waiting.add(Price::gpu_round, demand.rounds);
  moving.add(Price::gpu_cache_byte, threads * demand.cache_bytes);
  moving.add(Price::gpu_bulk_byte, threads * demand.bulk_bytes);
  // No kind of code can make the memory faster.
  stage.meanwhile().meanwhile().add(Price::gpu_memory_byte, demand.memory_bytes / real(gpu.multiprocessors));
}

void count_copy(const Tally& tally, double elements, int element_bytes, double sector_bytes) {
  count(tally, {.kind = Price::gpu_copy,
                .threads = elements,
                .instructions = 20,
                .cache_bytes = sector_bytes + element_bytes,
                .memory_bytes = elements * element_bytes});
}

}  // namespace cj::gpu
