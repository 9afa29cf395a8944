// Tells the filters that Winograd's method must leave to plain sums: those that count, mask or average over
// channels, and those that its transforms could not hold. It looks at the filter as the user gave it, so all phases of
// a stride share one verdict.
#pragma once

#include "templates/conv/context.h"

namespace cj::conv {

/// Puts stages that look at the filter in front of those plans for y or x that have Winograd's method.
/// `needs_plain_sums` then names an element that is 1 or 0.
Plans screened(const Convolution& conv, const Target& target, Plans plans);

}  // namespace cj::conv
