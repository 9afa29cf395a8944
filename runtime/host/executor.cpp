#include "runtime/host/executor.h"

#include <algorithm>

#include "runtime/host/fork.h"
#include "runtime/host/processors.h"

namespace cj {

void run_in_parallel(int64_t threads, int64_t count, cj_task task, void* closure) {
  // OpenMP's threads do not survive a fork, and the child would wait for them for ever.
  if (may_have_forked()) {
    for (int64_t i = 0; i < count; ++i) task(closure, i);
    return;
  }
  // GCC's OpenMP ends the threads that a smaller team leaves out, and starting them again costs far more than waking
  // them. It ends the process if it cannot start one, so an absurd team is not asked for.
  thread_local int64_t team = 0;
  team = std::min(std::max(count, std::min(team, threads)), std::max<int64_t>(processor_count(), 64));
#pragma omp parallel for num_threads(team) schedule(static, 1)
  for (int64_t i = 0; i < count; ++i) task(closure, i);
}

void for_each_task(int64_t count, std::function<void(int64_t)> task) {
  run_in_parallel(count, count, [](void* closure, int64_t i) { (*static_cast<decltype(task)*>(closure))(i); }, &task);
}

}  // namespace cj
