#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

/// The filter in the order that register tiles read it: by group, panel of filters, chunk of
/// channels, tap and channel, and last by filter. Zeros fill the last panel.
class Panels {
 public:
  struct Shape {
    int64_t groups, filters;  // in each group
    int64_t width, chunk;
  };
  /// What packing adds to each run.
  static double cycles(const Convolution& conv, const Target& target, const Shape& shape);

  /// Adds the stage that packs.
  Panels(const Site& site, const Shape& shape);

  /// One chunk of one panel, indexed as w is, but with filters counted from the panel's first. Only for `at`.
  Tensor part(const Index& group, const Index& first_filter, const Index& first_channel) const;
  Address start(const Index& group, const Index& first_filter, const Index& first_channel) const;
  /// The distance to the next part.
  int64_t part_elements() const { return layout_.span(); }

  /// Packs one part in the current task's scratch, for a caller that seldom needs any. Returns it as `part` would.
  static Tensor packed_now(const Site& site, const Shape& shape, const Index& group, const Span& filters,
                           const Span& channels);

 private:
  Builder& builder_;
  bool is_flipped_;
  Shape shape_;
  int64_t chunks_;
  Layout layout_;
  Address memory_;
};

}  // namespace cj::conv
