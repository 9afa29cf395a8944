// Candidates run in a process of their own, so that one which crashes or hangs takes nothing else with it.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/host/process.h"
#include "runtime/tools/tune/harness.h"
#include "runtime/tools/tune/meter.h"

namespace cj::tune {

/// The only argument of a program that is started as a worker. It must then call `serve`.
inline constexpr std::string_view worker_flag = "--tuning-worker";
/// In place of a timing that other work has disturbed.
inline constexpr std::string_view busy_reply = "busy";
/// Answers the requests on standard input until it ends.
void serve(const Compile& compile);

/// In seconds, from any start.
double now();

struct Ceilings {
  double operations = 0, cache_bytes = 0, memory_bytes = 0;  // in a second; 0 if not measured
};

/// The session's side: it starts this program again as a worker, and again whenever that is lost.
class Worker : public Meter {
 public:
  struct Listener {
    std::function<void()> tick;  // several times in a second
    std::function<void(const std::string&)> note;
  };
  /// Whatever is still running at `deadline` is stopped, and OutOfTime is thrown.
  Worker(Options options, double network_bytes, double deadline, Listener listener);
  struct OutOfTime : std::exception {};

  Ceilings ceilings(ir::Scalar scalar);
  /// Turns to a problem. Throws OutOfTime if that takes more than so many seconds.
  void open(const Problem& problem, const std::string& untuned, double patience);
  /// The search ends then, or later by what failing candidates take, but never after `latest`.
  void allow(double end, double latest);

  bool admit(const std::string& schedule) override;
  bool is_right(const std::string& schedule) override;
  /// Throws if other work disturbs every try.
  double seconds(const std::string& schedule, Warmth warmth) override;
  void move() override;
  double seconds_left() const override;
  double rematch_seconds() const override;

 private:
  struct Reply {
    std::string value;
    std::optional<Error> failure;
    bool is_refusal = false;  // which leaves the worker fit for more
    bool is_late = false;
  };
  /// `request` is words that tabs separate.
  Reply exchange(const std::string& request, double patience);
  /// Throws if it fails, and OutOfTime if it is late.
  std::string demand(const std::string& request, double patience);
  /// Nothing if the candidate fails, which disqualifies it.
  std::optional<std::string> ask(std::string_view verb, const std::string& schedule);
  void disqualify(const std::string& schedule, const std::string& cause);

  Options options_;
  double network_bytes_, deadline_;
  Listener listener_;
  std::optional<Child> child_;

  // Of the open problem.
  struct Subject {
    std::string opening, untuned;
    double opening_seconds = 0, sample_seconds = 0, end = 0, latest = 0;
    std::set<std::string> fingerprints, disqualified, checked;
  } subject_;
};

}  // namespace cj::tune
