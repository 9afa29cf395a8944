#pragma once

#include <functional>

#include "runtime/options/options.h"
#include "runtime/tools/measure/trial.h"

namespace cj::measure {

double seconds_of(const std::function<void()>& action);
/// The fastest of as many calls as fit in `budget` seconds, and of two at least.
double fastest_seconds(const std::function<void()>& action, double budget);

/// The same for a kernel. A GPU gets several runs at a time, so that it does not wait for the host.
double seconds_per_run(const Kernel& kernel, const Trial& trial, double budget);

/// Independent multiply-adds in registers, on every thread: the most that the processor can do.
class PeakProbe {
 public:
  PeakProbe(const Options& options, ir::Scalar scalar);
  void run();
  double operations() const { return operations_; }

 private:
  std::unique_ptr<const Executable> code_;
  std::vector<double> results_;
  int64_t threads_;
  double operations_ = 0;
};

/// Operations in a second.
double measure_peak(const Options& options, ir::Scalar scalar);
/// Bytes read and written in a second, by a copy that no cache holds.
double measure_bandwidth(const Options& options);
/// The same on a CPU, by copies that stay in each core's L2.
double measure_cache_bandwidth(const Options& options);

}  // namespace cj::measure
