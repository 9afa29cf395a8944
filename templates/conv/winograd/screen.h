// Tells the filters that Winograd's method must leave to plain sums: those that count, mask or average over
// channels, and those that its transforms could not hold. It looks at the filter as the user gave it, so all phases of
// a stride share one verdict.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

/// Adds the stages that look at the filter, if the schedule has Winograd's method and the site has no verdict yet.
/// `needs_plain_sums` then names an element that is 1 or 0.
Site with_screened_filter(Site site, std::string_view schedule);

}  // namespace cj::conv
