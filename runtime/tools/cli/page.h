#pragma once

#include "runtime/tools/tune/session.h"

namespace cj::cli {

/// Seconds, with repeats, of the problems that have a record.
struct Totals {
  double untuned = 0, tuned = 0;
};
Totals totals_of(const std::vector<tune::Job>& jobs);

/// One page of HTML, which has no script and loads nothing.
std::string report_page(const std::string& list_name, const std::string& hardware, const Target& target,
                        const tune::Results& results);

}  // namespace cj::cli
