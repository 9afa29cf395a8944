// A schedule is a variant's name and a few named integers: `direct:columns=6,vectors=4,...`.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "templates/fields.h"

namespace cj {

/// One of a schedule's integers, with the values that it may take.
struct Knob {
  std::string_view name;
  int64_t least = 1;
  int64_t most = int64_t{1} << 40;
};

inline constexpr size_t max_knobs = 12;
/// In the order of the variant's knobs.
using Settings = std::array<int64_t, max_knobs>;

/// The first settings, as a struct of as many integers.
template <class Integers>
Integers leading(const Settings& settings) {
  std::array<int64_t, sizeof(Integers) / sizeof(int64_t)> first{};
  std::copy_n(settings.begin(), first.size(), first.begin());
  return std::bit_cast<Integers>(first);
}

std::string spell_schedule(std::string_view variant, std::span<const Knob> knobs, const Settings& settings);

/// The variant's position among `variants`.
size_t parse_variant(std::string_view schedule, Words variants);
Settings parse_settings(std::string_view schedule, std::span<const Knob> knobs);

/// Expected cycles, or the reason why a variant declines.
struct Estimate {
  double cycles = 0;
  const char* objection = nullptr;
};
constexpr Estimate decline(const char* objection) { return {0, objection}; }

}  // namespace cj
