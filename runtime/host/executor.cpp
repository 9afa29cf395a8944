#include "runtime/host/executor.h"

#include <algorithm>

#include "runtime/host/fork.h"
#include "runtime/host/processors.h"

namespace cj {

void run_in_parallel(void* /*unused*/, int64_t count, cj_task task, void* closure) {
  // OpenMP's threads do not survive a fork, and the child would wait for them for ever.
  if (may_have_forked()) {
    for (int64_t i = 0; i < count; ++i) task(closure, i);
    return;
  }
  // OpenMP ends the process if it cannot start a thread, so an absurd team is not asked for.
#pragma omp parallel for num_threads(std::min(count, std::max<int64_t>(processor_count(), 64))) schedule(static, 1)
  for (int64_t i = 0; i < count; ++i) task(closure, i);
}

void for_each_task(int64_t count, std::function<void(int64_t)> task) {
  run_in_parallel(nullptr, count, [](void* closure, int64_t i) { (*static_cast<decltype(task)*>(closure))(i); }, &task);
}

}  // namespace cj
