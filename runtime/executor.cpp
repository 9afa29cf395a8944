#include "runtime/executor.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace cj {
namespace {

// OpenMP's threads do not survive a fork, and the child would wait for them for ever.
std::atomic<bool> is_forked_child = false;
const bool watches_forks = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; }) == 0;

}  // namespace

int64_t processor_count() {
  // OpenMP knows the count from before it bound this thread to one of them.
  static const int64_t count = std::max(omp_get_num_procs(), 1);
  return count;
}

void run_in_parallel(void* /*unused*/, int64_t count, cj_task task, void* closure) {
  if (is_forked_child || !watches_forks) {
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

void on_all_processors(const std::function<void()>& action) {
  cpu_set_t bound;
  if (sched_getaffinity(0, sizeof bound, &bound) != 0) return action();
  cpu_set_t all = bound;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> processors(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, processors.data());
    for (const int processor : processors) CPU_SET(processor, &all);
  }
  sched_setaffinity(0, sizeof all, &all);
  action();
  sched_setaffinity(0, sizeof bound, &bound);
}

}  // namespace cj
