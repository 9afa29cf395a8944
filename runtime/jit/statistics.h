// What the library has done. Totals are always counted, and each kernel's figures only while they are asked for.
#pragma once

#include <atomic>

#include "runtime/jit/kernel.h"

namespace cj::statistics {

inline std::atomic<bool> is_on;

void count_hit(const Kernel& kernel);
void count_eviction(const Kernel& kernel);
void count_miss();
void count_fallback();
void count_compilation(const Kernel& kernel, double seconds);
/// By stage; negative for one that did not run.
void count_call(const Kernel& kernel, ir::Phase phase, std::span<const double> seconds);

void reset();
/// A copy, to be given to `release`.
const cj_statistics* read();
void release(const cj_statistics* copy);

}  // namespace cj::statistics
