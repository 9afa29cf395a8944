// y from x and w.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

std::vector<Candidate> forward_candidates(const Convolution& conv, const Target& target, size_t limit);
void write_forward(const Site& site, std::string_view schedule);

}  // namespace cj::conv
