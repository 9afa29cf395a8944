#pragma once

#include <algorithm>
#include <cmath>

#include "bench/benchmarks.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/measure/timing.h"
#include "runtime/tools/measure/trial.h"

namespace cj::bench {

/// A problem on random data, and its fastest run so far, with warm caches.
struct Layer {
  using Change = std::function<measure::Arrays(measure::Arrays)>;
  Layer(ListedProblem problem, const std::string& options, const Change& change = std::identity())
      : listed(std::move(problem)),
        kernel(specialize(*listed.problem, parse_options(options))),
        trial(kernel, change(measure::random_tensors(*listed.problem, 1, period))) {}

  static constexpr size_t period = 262139;  // a prime; drawing every number would take longer than the timing
  static constexpr double turn_seconds = 0.004;
  void take_turn(double length = turn_seconds) {
    seconds = std::min(seconds, measure::fastest_seconds([&] { trial.run(); }, length));
  }
  double count() const { return static_cast<double>(listed.count); }

  ListedProblem listed;
  std::shared_ptr<const Kernel> kernel;
  measure::Trial trial;
  double seconds = INFINITY;
};

}  // namespace cj::bench
