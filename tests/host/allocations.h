#pragma once

#include <cstdint>
#include <functional>

namespace cj::test {

/// The numbers of the allocations that are to fail, from 0.
struct Failures {
  std::int64_t first = INT64_MAX, last = INT64_MAX;  // a long suite allocates more often than an int can count
};

/// Runs `action` on a new thread, which has nothing left over from earlier calls, and counts its allocations.
int allocations_in(const std::function<void()>& action, Failures failures = {});

}  // namespace cj::test
