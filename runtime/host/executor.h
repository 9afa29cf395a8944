#pragma once

#include <convjit/convjit.h>

#include <functional>

namespace cj {

/// The default parallel-for, on OpenMP's threads. Tasks must not throw. Up to `threads` of a larger team are kept,
/// though idle.
void run_in_parallel(int64_t threads, int64_t count, cj_task task, void* closure);
/// The same for C++.
void for_each_task(int64_t count, std::function<void(int64_t)> task);

}  // namespace cj
