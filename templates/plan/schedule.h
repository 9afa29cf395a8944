// A schedule is a variant's name and a few named integers: `direct:columns=6,vectors=4,...`. A pass that is
// several computations has one for each, joined by slashes. A solver that rewrites the problem puts its name in front.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "templates/problem/fields.h"

namespace cj {

/// One of a schedule's integers, with the values that it may take. One that may be 0 may be left out, and then is.
/// Tuning records hold schedules, so a new knob must be of that kind, and do at 0 what the variant did without it.
struct Knob {
  std::string_view name;
  int64_t least = 1;
  int64_t most = int64_t{1} << 40;
};

inline constexpr size_t max_knobs = 16;
/// In the order of the variant's knobs, and then the number of tasks, with which every schedule for a CPU ends.
using Settings = std::array<int64_t, max_knobs>;

/// The first settings, as a struct of as many integers.
template <class Integers>
Integers leading(const Settings& settings) {
  std::array<int64_t, sizeof(Integers) / sizeof(int64_t)> first{};
  std::copy_n(settings.begin(), first.size(), first.begin());
  return std::bit_cast<Integers>(first);
}

std::string spell_schedule(std::string_view variant, std::span<const Knob> knobs, const Settings& settings);

inline std::string_view variant_name(std::string_view schedule) { return schedule.substr(0, schedule.find(':')); }
/// The variant's position among `variants`.
size_t parse_variant(std::string_view schedule, Words variants);
Settings parse_settings(std::string_view schedule, std::span<const Knob> knobs);

/// A schedule that suits a problem, with the cycles that the cost model expects of it.
struct Candidate {
  std::string schedule;
  double cycles = 0;
};

inline constexpr std::string_view group_begin = "begin/", group_end = "/end";
/// A schedule of one part serves for all. A name without knobs belongs to the part after it, and a group is one part.
std::vector<std::string_view> schedule_parts(std::string_view schedule, size_t count);

/// What decides how many tasks are worth their start.
struct Workload {
  double least_cycles = 0;
  int stages = 1;
  bool is_ordinary = true;  // neither empty nor enormous
  bool is_idle = false;     // it writes nothing

  std::vector<int64_t> task_counts(int64_t threads) const;
};

}  // namespace cj
