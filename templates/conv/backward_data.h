// x from y and w. The positions of x with one remainder by the stride are a phase, and each phase is a
// forward convolution of y with some of the taps, flipped. No product meets an inserted zero.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

/// Keeps `count` indices along a dimension, and returns the offset of the first.
int64_t slice(Layout& layout, int d, int64_t first, int64_t step, int64_t count);

/// With x and y exchanged, and filters and channels too. The axes are still those of the original.
Convolution transposed(const Convolution& conv);

std::vector<Candidate> backward_data_candidates(const Convolution& conv, const Target& target, size_t limit);
void write_backward_data(const Site& given, std::string_view schedule);

}  // namespace cj::conv
