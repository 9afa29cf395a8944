#pragma once

#include <climits>
#include <functional>

namespace cj::test {

/// The numbers of the allocations that are to fail, from 0.
struct Failures {
  int first = INT_MAX, last = INT_MAX;
};

/// Runs `action` on a new thread, which has nothing left over from earlier calls, and counts its allocations.
int allocations_in(const std::function<void()>& action, Failures failures = {});

}  // namespace cj::test
