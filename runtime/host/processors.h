// The processors that the process may use.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace cj {

/// By its affinity and its quota, as they were when it first asked.
std::int64_t processor_count();
/// What OMP_NUM_THREADS says at the first call, or else `processor_count`.
int64_t default_threads();
inline constexpr int64_t most_threads = 1 << 16;

/// The tightest quota of the process's control groups, rounded up. `root` stands before every path that is read.
std::optional<std::int64_t> processor_quota(const std::string& root = "");

/// Lifts OpenMP's binding of this thread for a while, which a new process would inherit. `action` must not throw.
void on_all_processors(const std::function<void()>& action);

}  // namespace cj
