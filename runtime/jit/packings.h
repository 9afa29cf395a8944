// All of a model's filters are packed together, so one layer that prefers another form for a new shape would have them
// all packed again. Shapes of about one size therefore keep to the forms that the first of them chose.
#pragma once

#include "runtime/host/fork.h"
#include "runtime/options/options.h"

namespace cj {

/// The form of a packed filter, and a schedule that reads it.
struct FilterForm {
  std::uint64_t id = 0;
  std::string schedule;
};

/// Any number of threads may use it.
class Packings {
 public:
  struct Choice {
    std::vector<FilterForm> forms;  // by filter; none at first
    bool is_binding = false;
  };

  /// `size` is the model's number of operations.
  Choice nearest(const Options& options, double size) const;
  void add(const Options& options, double size, std::vector<FilterForm> forms);

 private:
  struct Packing {
    std::string options;
    double size;
    std::vector<FilterForm> forms;
  };
  mutable Mutex mutex_;
  std::vector<Packing> all_;
};

}  // namespace cj
