// Finds the patches for which Winograd's method could break the bound on a single output. Its rounding errors follow
// the norm of the whole patch, with each pixel weighted by how the transforms amplify it. So a patch is suspect if that
// is many times the norm of one of its windows, or lies outside the safe range. A patch of zeros is exact. The verdict
// on a patch depends on its own inputs alone, which are those of all its pieces.
#pragma once

#include "templates/conv/winograd/spectrum.h"

namespace cj::conv {

class PatchGuard {
 public:
  /// `box` has all channels.
  static void count(const Tally& tally, const Source& source, const Patches& patches, const Extents& box);

  /// Whether it would pass most patches of data without outliers.
  static bool is_tolerant(const Patches& patches);

  PatchGuard(const Context& context, const Patches& patches, const Extents& largest_box);

  /// Transforms the inputs of a box, and judges its patches.
  void judge(const InputTransform& transform, const Box& box) const;
  /// Makes all patches of a box suspect, unseen.
  void suspect_all(const Box& box) const;
  /// Among the box's patches from number `first` to `last`.
  Index suspects(const Index& first, const Index& last) const;
  /// An element that is NaN if no suspect has a finite norm, and else 0.
  const Address& poison() const { return poison_; }

 private:
  void add_squares(const Tensor& x, const Box& part, bool has_padding) const;
  Value squares_of_pixel(const Address& pixel, int64_t channels) const;
  void sum_windows(const Box& box, const Index& plane, const Index& patch_row) const;
  /// With the patch's weighted squares.
  std::pair<Value, Value> verdict(const Box& box, const Index& patch_column) const;
  Value is_nonzero(const Spectrum& spectrum, const Box& box, const Index& patch) const;
  Address squares_at(const Index& plane, const Index& row, const Index& column) const;

  const Context& context_;
  Builder& builder_;
  Patches patches_;
  Extents reach_;              // of the largest box
  Type channels_, row_, one_;  // the vectors along each, and a single number
  int64_t pitch_;              // of a row of pixels, with room for whole vectors
  Address squares_;            // the sum over the channels, for each pixel that the box reads
  Address pixels_;             // a vector for each of a few pixels, whose lanes are still to be added
  Address columns_,
      windows_;  // for a row of patches: the sum down each column, and the most that a window there allows
  Address poison_;
  Address counts_;  // of the suspects before each patch
};

}  // namespace cj::conv
