// What the direct variants for y and for w have in common. A thread has a vector of filters and a few pixels,
// which lie across the fastest dimension so that they share inputs and a warp still reads whole lines.
#pragma once

#include <numeric>

#include "templates/conv/context.h"
#include "templates/gpu/cost.h"

namespace cj::conv {

struct ThreadPatch {
  ThreadPatch(const Convolution& conv, int64_t lanes, int64_t pixels)
      : conv(conv),
        type{conv.scalar, static_cast<int>(lanes)},
        fastest(conv.y.fastest(conv.y.extents)),
        shared(fastest == dim::width ? dim::height : dim::width),
        other(dim::height + dim::width - shared),
        pixels(std::min(pixels, conv.y.extents[shared])) {}

  /// Lanes are groups, or else filters of one group.
  static int64_t most_lanes(const Convolution& conv) {
    return std::gcd<int64_t>(conv.is_depthwise() ? conv.groups : conv.filters(), gpu::most_lanes(conv.stored));
  }
  const char* objection() const {
    return most_lanes(conv) % type.lanes == 0 ? nullptr : "the lanes do not divide the filters";
  }

  /// The inputs that `taps` taps from `tap` on read along the shared axis, each with its uses.
  void for_each_input(const Context& context, const Box& patch, const Point& tap, int64_t taps,
                      const std::function<void(Value, const SharedInput::Use&)>& use) const {
    const Index group = context.builder.divide(patch.origin[dim::channel], conv.filters());
    Point start{patch.origin[dim::batch], group * conv.channels() + tap[dim::channel]};
    for (int d = first_axis; d < rank; ++d) start[d] = conv.window[d].position(patch.origin[d], tap[d]);
    for (const SharedInput& input : shared_inputs(conv.window[shared], patch.extents[shared], taps)) {
      const Lanes lanes{moved(start, shared, input.offset), dim::channel, conv.is_depthwise() ? type.lanes : 1};
      Value x = context.builder.constant(type, real(conv.zero));
      context.builder.guard(context.x.covers(lanes.first),
                            [&] { context.builder.assign(x, context.input(type, lanes)); });
      if (conv.zero != 0) x = x + real(-conv.zero);
      for (const SharedInput::Use& one : input.uses) use(x, one);
    }
  }

  double inputs(int64_t taps) const {
    const Axis& axis = conv.window[shared];
    return real(std::min(pixels * taps, (pixels - 1) * axis.stride + (taps - 1) * axis.dilation + 1));
  }
  /// The instructions and the bytes of sectors for one vector of a tensor.
  std::pair<double, double> access(const Layout& layout, int64_t lanes, int64_t stride = 1) const {
    const double bytes = conv.stored_bytes(), pieces = real(lanes / gpu::run_along(layout, dim::channel, lanes));
    const double distance = real(layout.step(fastest) * (fastest == dim::channel ? lanes : stride)) * bytes;
    return {2 + pieces, pieces * gpu::sector_bytes(real(lanes) / pieces * bytes, distance)};
  }
  std::pair<double, double> x_access() const {
    return access(conv.x, conv.is_depthwise() ? type.lanes : 1, conv.window[fastest].stride);
  }

  const Convolution& conv;
  Type type;
  int fastest;  // in y
  int shared, other;
  int64_t pixels;
};

}  // namespace cj::conv
