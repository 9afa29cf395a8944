#pragma once

#include <span>

#include "templates/plan/schedule.h"

namespace cj::tune {

/// Schedules one step away, which need not build: first those with one knob changed, or one part of several taken from
/// a donor, and then those in which two adjacent knobs trade a factor. Each group is shuffled, always alike.
std::vector<std::string> neighbours(const std::string& schedule, std::span<const Candidate> donors);

}  // namespace cj::tune
