#pragma once

#include <set>

#include "runtime/tools/measure/check.h"
#include "runtime/tools/tune/cache_flusher.h"
#include "runtime/tools/tune/meter.h"

namespace cj::tune {

using Compile = std::function<std::shared_ptr<const Kernel>(const Problem&, const Options&)>;

/// Checks and times the schedules of one problem on random data, in this process.
class Harness {
 public:
  /// The options name the default schedule. Throws if its result is wrong.
  Harness(std::unique_ptr<const Problem> problem, const Options& options, double network_bytes, Compile compile);

  /// The same for schedules that give the same program. Throws if it does not build.
  std::string fingerprint(const std::string& schedule) const;
  /// Compiles it, and has it run once.
  void load(const std::string& schedule) { bind(schedule); }
  bool is_right(const std::string& schedule);
  /// Nothing if other work took a processor meanwhile.
  std::optional<double> seconds(const std::string& schedule, Warmth warmth);
  void move();

 private:
  const std::shared_ptr<const Kernel>& kernel_for(const std::string& schedule);
  /// Its arguments, in which all schedules share the tensors and the scratch.
  std::vector<void*> bind(const std::string& schedule);

  std::unique_ptr<const Problem> problem_;
  Options options_;
  Compile compile_;
  std::map<std::string, std::shared_ptr<const Kernel>> kernels_;
  measure::Arrays tensors_;
  measure::Outputs expected_;
  double tolerance_ = 1;  // as a share of the bound on errors
  bool expects_tf32_ = false;
  std::unique_ptr<measure::Trial> trial_;
  CacheFlusher flusher_;
  std::map<std::uint64_t, std::shared_ptr<void>> packed_;
  std::shared_ptr<void> scratch_;
  size_t packed_bytes_ = 0, scratch_bytes_ = 0;
  std::set<std::string> have_run_;
};

}  // namespace cj::tune
