#include "compiler/target/target.h"

#include <algorithm>

#include "compiler/support/integers.h"

namespace cj {

int64_t Gpu::resident_tasks(int64_t threads_in_task, int64_t thread_registers, int64_t task_bytes) const {
  // Each quarter of a multiprocessor holds whole warps, whose threads take registers eight at a time.
  const int64_t warps = ceil_divide(threads_in_task, warp_threads);
  const int64_t room = registers / 4 / (round_up(std::max<int64_t>(thread_registers, 1), 8) * warp_threads) * 4;
  const int64_t reserved = shared_bytes - task_shared_bytes;
  const int64_t taken = round_up(std::max<int64_t>(task_bytes + reserved, 1), reserved > 0 ? 128 : 256);
  return std::min({tasks, threads / warp_threads / warps, room / warps, shared_bytes / taken});
}

}  // namespace cj
