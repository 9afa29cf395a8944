// A convolution as one matrix product, on an x that is unfolded: each pixel of y has its whole window of x as channels.
#pragma once

#include "templates/conv/context.h"

namespace cj::conv {

struct Unfolded {
  static const char* objection(const Convolution& conv, const Target& target);
  /// Whether the windows are well within the scratch that a thread keeps.
  static bool is_small(const Convolution& conv) {
    return conv.products() / real(conv.filters()) * conv.element_bytes() <= 0x1p27;
  }

  /// The windows are dense, in this order.
  Unfolded(const Convolution& conv, const Order& order);

  /// The forward convolution of y that gives the windows, as plain sums.
  Convolution gradient() const;

  Convolution product;  // pointwise, with the windows for x
  Extents steps{};      // of a group's channels and of the taps among the product's channels, which lie as in w
  double error_gain;    // of the whole convolution
};

}  // namespace cj::conv
