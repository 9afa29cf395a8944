// Shares a budget among the problems of a list, and saves each record as it is found.
#pragma once

#include "runtime/records/records.h"
#include "runtime/tools/lists/problem_list.h"
#include "runtime/tools/tune/worker.h"

namespace cj::tune {

struct Job {
  ListedProblem listed;
  std::optional<Record> record;
  bool was_recorded = false;     // by another session
  std::optional<Error> failure;  // why there is no record
  bool lacked_time = false;      // which another session can mend
  double share = 0;              // of the budget

  /// Its name, or else where it stands in the list.
  std::string label() const;
};

struct Shard {
  int64_t number = 0, count = 1;
};

struct Settings {
  Options options;
  std::string path;  // of the records
  double start = 0, budget = 0;
  Shard shard;
  bool again = false;  // also the problems that have a record
  bool measures_ceilings = false;
  std::string only;     // the canonical spelling of the one problem to tune, if any
  bool is_dry = false;  // it stops when it has shared out the budget
};

class Observer {
 public:
  virtual ~Observer() = default;
  /// Several times in a second.
  virtual void progress(const Job& job, size_t done, size_t count, double seconds_left) = 0;
  virtual void finished(const Job& job, size_t done, size_t count) = 0;
  virtual void note(const std::string& text) = 0;
};

struct Results {
  std::vector<Job> jobs;  // of the shard, in the list's order
  Ceilings ceilings;
};
Results run_session(const std::vector<ListedProblem>& list, const Settings& settings, Observer& observer);

/// Shards of about equal work, and the same on any hardware.
std::vector<ListedProblem> shard_of(const std::vector<ListedProblem>& list, Shard shard);

/// Of all its tensors, or of its filters alone.
double tensor_bytes(const Problem& problem, bool only_filters = false);

}  // namespace cj::tune
