#pragma once

#include "runtime/records/records.h"
#include "templates/operator/problem.h"
#include "templates/operators.h"

namespace cj::test {

inline constexpr const char* small_problem = "conv input=1x8x12x12 filters=16 kernel=3 layout=nhwc w.constant=1";
inline constexpr const char* plain_schedule = "plain:terms=8,tasks=1";  // which the cost model never picks

/// As if a schedule had won with these options.
inline Record made_up_record(const std::string& schedule = plain_schedule, const std::string& options = "threads=1",
                             const std::string& problem = small_problem) {
  const std::unique_ptr<const Problem> parsed = parse_problem(problem);
  const Options resolved = parse_options_offline(options);
  return {parsed->canonical(),
          Hardware::of(resolved),
          {schedule, 1e-3, 0.25},
          {parsed->candidates(resolved.target, 1).front().schedule, 2e-3, 0.125},
          9,
          20,
          "2026-01-02T03:04:05.006Z",
          "0.1.0"};
}

}  // namespace cj::test
