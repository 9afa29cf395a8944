// w from x and y.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

/// The sum of each channel of `source`.
struct BiasGradient {
  Tensor source, sums;
};

/// `bias_source` may be null.
std::vector<Candidate> backward_filter_candidates(const Convolution& conv, const Layout* bias_source,
                                                  const Target& target, size_t limit);
void write_backward_filter(const Site& site, const std::optional<BiasGradient>& bias, std::string_view schedule);

}  // namespace cj::conv
