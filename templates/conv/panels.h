#pragma once

#include "templates/conv/context.h"

namespace cj::conv {

/// The filter in the order that register tiles read it: by group, panel of filters, chunk of
/// channels, tap and channel, and last by filter. Zeros fill the last panel.
struct Panels {
  int64_t groups, filters;  // in each group
  int64_t width, chunk;

  /// What packing adds to each run.
  void count(const Tally& tally, const Convolution& conv) const;
  /// Adds the stage that packs, and returns the memory.
  Address pack(const Context& context) const;

  /// One chunk of one panel, indexed as w is, but with filters counted from the panel's first. Only for `at`.
  Tensor part(const Context& context, const Address& start, const Index& first_channel = 0) const;
  Address start(const Context& context, const Address& memory, const Index& group, const Index& first_filter,
                const Index& first_channel = 0) const;
  Layout part_layout(const Convolution& conv) const;
  void pack_part(const Context& context, const Address& start, const Index& group, const Span& in_group,
                 const Span& channels) const;
};

}  // namespace cj::conv
