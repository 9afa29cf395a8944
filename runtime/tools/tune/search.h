#pragma once

#include "runtime/tools/tune/rematch.h"
#include "templates/plan/schedule.h"

namespace cj::tune {

struct Finding {
  Timing tuned, untuned;
  std::int64_t runs = 0, candidates = 0;
};

/// Searches until the meter's time is up or nothing is left to try. `ranking` is the cost model's, whose first is the
/// default. `holder` is the schedule of an earlier record, if any, which stays unless it is beaten.
Finding search(Meter& meter, const std::vector<Candidate>& ranking, const std::string& holder = "");

}  // namespace cj::tune
