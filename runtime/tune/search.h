#pragma once

#include "runtime/tune/rematch.h"
#include "templates/schedule.h"

namespace cj::tune {

struct Finding : Outcome {
  std::int64_t candidates = 0;  // that were timed
};

/// Searches until the meter's time is up or nothing is left to try. `ranking` is the cost model's, whose first is the
/// default. `earlier` are schedules that won before.
Finding search(Meter& meter, const std::vector<Candidate>& ranking, const std::vector<std::string>& earlier = {});

}  // namespace cj::tune
