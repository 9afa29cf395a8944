#include "runtime/host/executor.h"

#include <unistd.h>

#include "tests/support.h"

namespace cj::test {
namespace {

std::vector<pid_t> threads_of(int64_t tasks, int64_t threads) {
  std::vector<pid_t> ids(tasks);
  run_in_parallel(
      threads, tasks, [](void* all, int64_t task) { static_cast<pid_t*>(all)[task] = gettid(); }, ids.data());
  return ids;
}

TEST(Executor, AStageWithFewTasksEndsNoThreads) {
  const std::vector<pid_t> first = threads_of(6, 6);
  threads_of(2, 6);
  EXPECT_THAT(threads_of(6, 6), ::testing::UnorderedElementsAreArray(first));
}

}  // namespace
}  // namespace cj::test
