// The gradient of w sums over pixels, so a dot product of bf16 needs two pixels in each word. In this copy of what a
// source gives, each element is followed by the one that the next output reads with the same tap, or by 0 if the box
// has none. Positions that only odd outputs read are left out.
#pragma once

#include "templates/blocks/source.h"

namespace cj::conv::gradient {

class ColumnPairs {
 public:
  ColumnPairs(const Window& window, const Extents& largest_box);

  double bytes() const { return volume(counts(box_)) * 4; }
  void count(const Tally& tally) const;
  /// Takes its scratch in the current task. What `read` gives has all its padding, and a whole word for the last
  /// channel.
  Source::Read open(Builder& builder, const Target& target, const Source::Read& read) const;

 private:
  /// The positions that a box keeps.
  Extents counts(Extents box) const;

  Window window_;
  Extents box_;
  Extents steps_{1, 1, 1, 1, 1};  // between those
};

}  // namespace cj::conv::gradient
