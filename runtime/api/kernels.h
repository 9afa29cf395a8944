#pragma once

#include <convjit/convjit.h>

#include <functional>

#include "runtime/jit/kernel.h"

namespace cj {

/// Hands the caller the kernel that `compile` returns, and keeps its notes for cj_last_notes.
cj_status compile_into(cj_kernel** kernel, const std::function<std::shared_ptr<const Kernel>()>& compile) noexcept;

}  // namespace cj
