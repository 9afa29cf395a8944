#pragma once

#include <climits>
#include <set>

#include "runtime/tools/lists/problem_list.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"

namespace cj::test {

/// The seed also picks the type.
inline std::string random_gpu_problem(Family family, int seed, double products) {
  const std::array keys{"type=f32", "type=f16", "type=f64", "type=bf16",
                        family < Family::pooling ? "type=f32 math=tf32" : "type=f32"};
  return with_keys(random_problem(family, seed, products), keys[seed % keys.size()]);
}

/// The variant, and those of its features that have code of their own.
inline std::string kind_of(const std::string& schedule) {
  const std::string first = schedule.substr(0, schedule.find('/')) + ',';
  std::string kind = first.substr(0, first.find(':'));
  for (const auto& [knob, off] : {std::pair{"matrix", "=0,"}, {"parts", "=1,"}, {"team", "=1,"}, {"turned", "=0,"}}) {
    const size_t place = first.find(knob);
    if (place != std::string::npos && first.compare(place + std::strlen(knob), 3, off) != 0)
      kind += std::string(" ") + knob;
  }
  return kind;
}

/// One schedule of each kind, where a staged input and a deeper pipeline count as kinds too.
inline void check_each_kind(Checker& checker, int most_phases = INT_MAX) {
  for (std::set<std::tuple<std::string, bool, bool>> seen; const auto& [schedule, cycles] : checker.candidates()) {
    const std::string first = schedule.substr(0, schedule.find('/'));
    if (std::ranges::count(schedule, '/') >= most_phases) continue;
    if (seen.emplace(kind_of(schedule), first.ends_with("staged=1"), first.find("ahead=0") == std::string::npos).second)
      checker.check(schedule);
  }
}

inline std::set<std::string> gpu_kinds(Family family) {
  const std::vector<std::set<std::string>> kinds{
      {"plain", "direct", "gemm", "gemm parts", "gemm matrix", "gemm matrix parts"},
      {"gather", "spread", "fill", "direct", "gemm", "gemm matrix"},
      {"plain", "lanewise team", "lanewise parts team", "gemm", "gemm parts", "gemm matrix", "gemm matrix parts"},
      {"gather", "direct", "gemm", "gemm matrix"},
      {"plain", "patches", "patches team"},
      {"copy", "copy turned"},
      {"sweep"}};
  return kinds[static_cast<int>(family)];
}

}  // namespace cj::test
