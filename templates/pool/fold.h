// The skeleton of every window reduction: for a patch of targets, one axis within another, so that
// neighbouring targets share the results for the rows that they have in common.
#pragma once

#include "templates/pool/bins.h"
#include "templates/tensor.h"

namespace cj::pool {

/// The vectors that cover a patch, in the order of their results: by row, by column, then along the lanes.
std::vector<Lanes> vectors_of(const Box& patch, int along, Type type);

struct Fold {
  enum class Combine { sum, max, marked_max };
  struct Result {
    Value value;
    Value mark;  // the sum of `mark_of` along each axis for the maximum, or -infinity if the window is empty
  };

  Builder& builder;
  Type type;
  int along;
  Combine combine;
  /// A marked maximum needs descending walks.
  std::function<Walk(int d, const Span& targets)> walk;
  std::function<Value(const Lanes& source, int64_t vector)> term;
  std::function<Index(int d, const Index& position, const Index& tap)> mark_of = {};

  std::vector<Result> operator()(const Box& patch) const;
};

}  // namespace cj::pool
