#pragma once

#include <convjit/convjit.h>

namespace cj {

/// Those that the process could use when it first asked.
int64_t processor_count();

/// The default parallel-for, on OpenMP's threads. Tasks must not throw.
void run_in_parallel(void* unused, int64_t count, cj_task task, void* closure);

}  // namespace cj
