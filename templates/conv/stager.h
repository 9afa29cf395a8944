#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

/// Copies what a box of outputs reads into the task's scratch, with its padding, so that vectors can
/// run along a dimension of the variant's choice. Boxes have input channels and output positions.
class Stager {
 public:
  static const char* objection(const Convolution& conv, const Extents& largest_box);
  static double bytes(const Convolution& conv, const Extents& box);
  static double cycles(const Convolution& conv, const Target& target, int along, const Extents& box);
  /// With vectors along the width: from the start of a window in the copy to a channel and a tap.
  static Index offset_of(Builder& builder, const Convolution& conv, const Extents& largest_box, const Point& weight);

  Stager(const Site& site, int along, const Extents& largest_box);

  /// Returns the copy, indexed as x is. With vectors along the width, ask `column` for the last index.
  Tensor stage(const Box& box) const;
  Index column(const Index& output, const Index& tap) const;

 private:
  void stage_phase(const Box& box, int64_t phase, const Tensor& copy) const;
  void stage_rows(const Tensor& source, const Box& box, ir::Range columns, const Tensor& copy) const;

  const Site& site_;
  int along_;
  int64_t phases_;        // a strided row is split by the remainder of each position, so that vectors are contiguous
  int64_t phase_length_;  // in a row of the copy
  Tensor copy_;
};

}  // namespace cj::conv
