// The skeleton of every window reduction: for a patch of targets, one axis within another, so that
// neighbouring targets share the results for the rows that they have in common.
#pragma once

#include "templates/blocks/patches.h"

namespace cj::pool {

struct Fold {
  enum class Combine { sum, max, marked_max };
  struct Result {
    Value value;
    Value mark;  // the sum of `mark_of` along each axis, for the maximum of a window that is not empty
  };

  Builder& builder;
  Type type;
  int along;
  Combine combine;
  std::function<Walk(int d, const Span& targets)> walk;
  std::function<Value(const Lanes& source, int64_t vector)> term;
  std::function<Index(int d, const Index& position, const Index& tap)> mark_of = {};
  /// The same for the first element that a target reads.
  std::function<Index(int d, const Index& target)> first_mark_of = {};
  bool at_once = false;  // for one target without marks: its terms go straight to the total

  std::vector<Result> operator()(const Box& patch) const;
  /// Merges the result for other elements of the same window, whether they come before or after.
  void merge_apart(const Result& total, const Result& other) const;
};

}  // namespace cj::pool
