#pragma once

#include "runtime/records/records.h"
#include "runtime/tools/tune/meter.h"

namespace cj::tune {

struct Outcome {
  Timing holder, challenger;  // the latter's time is infinite if it crashed or hung
  std::int64_t runs = 0;
  bool is_won = false;  // by the challenger: it is faster beyond the noise when cold, and no slower when warm
};

/// Times two schedules in turns, at several places in memory, until the meter has only `spare` seconds left.
Outcome rematch(Meter& meter, const std::string& holder, const std::string& challenger, double spare = 0);

/// Of the numbers in ascending order, the one that has this share before it.
double quantile(std::vector<double> numbers, double share);

}  // namespace cj::tune
