// Times a sample of a problem's plans on this processor, with one thread and warm caches.
#pragma once

#include "bench/fit/timings.h"
#include "runtime/options/options.h"
#include "templates/operator/problem.h"

namespace cj::fit {

/// The first is the best at the target's prices. Then come the general prices' choice, the best of each solver and
/// variant, and others from near the top of the ranking. A plan that should take over 30 times as long as the first is
/// left out.
std::vector<std::string> sample_schedules(const Problem& problem, const Target& target, size_t count);

Timed time_schedules(const Problem& problem, const std::vector<std::string>& schedules, Options options);

}  // namespace cj::fit
