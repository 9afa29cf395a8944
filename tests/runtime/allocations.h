#pragma once

#include <functional>

namespace cj::test {

/// Runs `action` on a new thread, which has nothing left over from earlier calls, and counts its allocations.
int allocations_in(const std::function<void()>& action);

}  // namespace cj::test
