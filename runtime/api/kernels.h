#pragma once

#include <convjit/convjit.h>

#include <functional>

#include "runtime/jit/kernel.h"
#include "runtime/options/options.h"

namespace cj {

/// From the library's cache. `generation` is that of the options' records.
std::shared_ptr<const Kernel> cached_kernel(const Problem& problem, const Options& options, std::uint64_t generation,
                                            const std::string& spelling = "");

/// Hands the caller the kernel that `compile` returns, and keeps its notes for cj_last_notes.
cj_status compile_into(cj_kernel** kernel, const std::function<std::shared_ptr<const Kernel>()>& compile) noexcept;

}  // namespace cj
