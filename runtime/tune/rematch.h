#pragma once

#include "runtime/records.h"
#include "runtime/tune/meter.h"

namespace cj::tune {

struct Outcome {
  Timing tuned, untuned;
  std::int64_t runs = 0;
};

/// Times two schedules in turns, in the time that is left and at several places in memory. The challenger is the tuned
/// one only if it is faster beyond the noise when cold, and no slower when warm.
Outcome rematch(Meter& meter, const std::string& untuned, const std::string& challenger);

/// Of the numbers in ascending order, the one that has this share before it.
double quantile(std::vector<double> numbers, double share);

}  // namespace cj::tune
