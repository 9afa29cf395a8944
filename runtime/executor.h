#pragma once

#include <convjit/convjit.h>

#include <functional>

namespace cj {

/// Those that the process could use when it first asked.
int64_t processor_count();

/// The default parallel-for, on OpenMP's threads. Tasks must not throw.
void run_in_parallel(void* unused, int64_t count, cj_task task, void* closure);
/// The same for C++.
void for_each_task(int64_t count, std::function<void(int64_t)> task);

/// Lifts OpenMP's binding of this thread for a while, which a new process would inherit. `action` must not throw.
void on_all_processors(const std::function<void()>& action);

}  // namespace cj
