// The way from finished sums to y: bias, residual, activation and accumulation.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

struct Sum {
  Value value;
  Lanes lanes;  // of y
};

void finish(const Site& site, Value sum, const Lanes& lanes);
/// Adds what `buffer` has kept of the chunks before this one, if there are any.
void add_earlier_chunks(const Tensor& buffer, const std::vector<Sum>& sums, const Index& chunk);

/// Takes sums in vectors along one dimension, a box at a time. They pass through the task's scratch
/// if they come in chunks, if y runs another way, or if the activation would crowd a register tile.
class Output {
 public:
  static bool is_buffered(const Convolution& conv, int along);
  /// The cycles that a box takes once its sums are in registers, and its data in the nearest cache.
  static double cycles(const Convolution& conv, const Target& target, Type type, int along, const Extents& box);

  Output(const Site& site, Type type, int along, const Extents& largest_box, int64_t chunks = 1);

  void put(const Box& box, const std::vector<Sum>& sums, const Index& chunk = 0) const;
  /// Ends a box.
  void flush(Box box) const;

 private:
  const Site& site_;
  bool is_buffered_;
  int64_t chunks_;
  Tensor buffer_;
};

}  // namespace cj::conv
