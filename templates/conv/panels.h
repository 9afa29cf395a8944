#pragma once

#include "templates/blocks/multiplier.h"
#include "templates/conv/context.h"

namespace cj::conv {

/// The filter in the order that register tiles read it: by group, panel of filters, chunk of
/// channels, tap and channel, and last by filter. For a dot product, the channels of one word follow each filter. Zeros
/// fill the last panel and the last word.
struct Panels {
  int64_t groups, filters;  // in each group
  int64_t width, chunk;
  Multiplier multiplier{};
  int64_t zero = 0;  // of the input that the tiles read; if it is not 0, each part ends with the sums that cancel it

  /// What packing adds to each run.
  void count(const Tally& tally, const Convolution& conv) const;
  /// Adds the stage that packs, and returns the memory.
  Address pack(const Context& context) const;

  /// One chunk of one panel, indexed as w is, but with filters counted from the panel's first. Only for `at`.
  Tensor part(const Context& context, const Address& start, const Index& first_channel = 0) const;
  Address start(const Context& context, const Address& memory, const Index& group, const Index& first_filter,
                const Index& first_channel = 0) const;
  Layout part_layout(const Convolution& conv) const;
  int64_t part_elements(const Convolution& conv) const {
    return part_layout(conv).span() + (zero != 0 ? width * multiplier.depth() : 0);
  }
  ir::Scalar element(const Convolution& conv) const {
    return ir::is_dot(multiplier.op) ? multiplier.weight : conv.scalar;
  }
  /// What a part's sums start from, if not from 0.
  std::optional<Address> first_sums(const Convolution& conv, const Address& start) const;
  void pack_part(const Context& context, const Address& start, const Index& group, const Span& in_group,
                 const Span& channels) const;

 private:
  void interleave(const Context& context, const Tensor& plain, const Address& start) const;
};

}  // namespace cj::conv
