// x with few channels, whose phases would each fill a fraction of a vector and read all of y. Here they are the filters
// of one forward convolution, and a last stage interleaves them. Zeros stand for the taps that a phase lacks.
// The schedule is `merged/`, and then that convolution's.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

inline constexpr std::string_view merged_prefix = "merged/";

std::vector<Candidate> merged_candidates(const Convolution& conv, const Target& target, size_t limit);
void write_merged(const Site& site, std::string_view schedule);

}  // namespace cj::conv
