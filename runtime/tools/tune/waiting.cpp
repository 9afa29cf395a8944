#include "runtime/tools/tune/waiting.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace cj::tune {

WaitingTime::ByThread WaitingTime::so_far() {
  ByThread seconds;
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    double running = 0, waiting = 0;  // in nanoseconds
    std::ifstream(thread.path() / "schedstat") >> running >> waiting;
    seconds[thread.path()] = waiting / 1e9;
  }
  return seconds;
}

double WaitingTime::seconds() const {
  double longest = 0;
  for (const auto& [thread, seconds] : so_far()) {
    if (const auto earlier = start_.find(thread); earlier != start_.end())
      longest = std::max(longest, seconds - earlier->second);
  }
  return longest;
}

}  // namespace cj::tune
