// Finds the prices under which the cost model picks the fastest of the plans that were timed.
#pragma once

#include <functional>

#include "bench/fit/timings.h"
#include "templates/plan/cost.h"

namespace cj::fit {

/// How many times as long as the best timed plan the chosen one takes.
struct Regret {
  double mean = 1, worst = 1;  // the mean is geometric
  std::string worst_problem;

  /// `choose` gives the number of a run.
  static Regret of(std::span<const Timed> problems, const std::function<size_t(const Timed&)>& choose);
  /// When a machine's prices choose among the runs.
  static Regret of(std::span<const Timed> problems, const Target& target, const Machine& machine);
};

/// Starts from the general prices, and stays near them where the timings say little. Changing those that change the
/// counts takes far longer, so it has only `sweeps` turns at each.
Machine fitted(std::span<const Timed> problems, const Target& target, int sweeps);

/// A row of fitted.def.
std::string spell_row(std::string_view family, const Target& target, const Machine& machine);

}  // namespace cj::fit
