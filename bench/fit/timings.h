// The timings that the cost model is fitted to, with one file for each family of processors and instruction set.
#pragma once

#include <string>
#include <vector>

#include "compiler/target/cpu.h"

namespace cj::fit {

struct Timed {
  struct Run {
    std::string schedule;
    double seconds;
  };
  std::string problem;
  std::vector<Run> runs;
};

struct Timings {
  Cpu cpu;
  Isa isa;
  std::vector<Timed> problems;

  /// For one thread, at the general prices.
  Target target() const { return target_for(isa, cpu); }

  /// A `form` line numbers a schedule's part without its values. A run is its nanoseconds, and each part's number and
  /// values.
  std::string spell() const;
  static Timings parse(std::string_view text);
};

}  // namespace cj::fit
