// Winograd's method: transform tiles of x and the filter, multiply matrices at each point, transform back.
#pragma once

#include "templates/conv/boxes.h"
#include "templates/conv/variants/toom_cook.h"
#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {

class Winograd {
 public:
  static constexpr std::array knobs{
      Knob{"down", 1, 7},         Knob{"across", 1, 7}, Knob{"tile", 1, 30}, Knob{"vectors", 1, 8},
      Knob{"panels", 1, 1 << 30}, Knob{"depth"},        Knob{"rows"},        Knob{"columns"}};
  struct Choice {
    int64_t down, across;   // outputs of one transform, which make a patch
    int64_t tile, vectors;  // patches and vectors of filters in a register tile
    int64_t panels;         // whose products are transformed back together
    Pixels box;
  };

  Winograd(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        in_type_(vector_for(target, conv.scalar, conv.channels())),
        out_type_(vector_for(target, conv.scalar, conv.filters())),
        width_(choice.vectors * out_type_.lanes),
        block_(width_ * std::min(choice.panels, ceil_divide(conv.filters(), width_))),
        box_(in_whole_patches(box_extents(conv, 1, choice.box))),
        patches_(box_[dim::depth] * box_[dim::height] * box_[dim::width] / (choice.down * choice.across)),
        grid_(box_grid(conv, target, 1, filters_per_task(), {box_[dim::depth], box_[dim::height], box_[dim::width]})) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  const Algorithm& vertical() const {
    return toom_cook(choice_.down, conv_.window[dim::height].kernel, conv_.window[dim::height].stride);
  }

  const Algorithm& horizontal() const {
    return toom_cook(choice_.across, conv_.window[dim::width].kernel, conv_.window[dim::width].stride);
  }

  int64_t points() const { return vertical().points() * horizontal().points(); }

  int64_t blocks() const { return ceil_divide(conv_.filters(), block_); }

  bool is_staged() const { return conv_.x.block > 1 || !conv_.x.is_contiguous(dim::channel); }

  bool streams_filter() const {
    const double elements = real(points()) * (real(conv_.channels()) * real(conv_.filters()) +
                                              real(patches_ * (conv_.channels() + block_)));
    return elements * conv_.element_bytes() > real(target_.l2_bytes);
  }

  Extents in_whole_patches(Extents box) const {
    box[dim::height] = round_up(box[dim::height], choice_.down);
    box[dim::width] = round_up(box[dim::width], choice_.across);
    return box;
  }

  Extents with_channels(int64_t channels) const {
    Extents box = box_;
    box[dim::channel] = channels;
    return box;
  }

  /// Tasks share the filters, and each transforms the same inputs, only if there are too few pixels to share.
  int64_t filters_per_task() const {
    const int64_t boxes =
        box_grid(conv_, target_, 1, conv_.filters(), {box_[dim::depth], box_[dim::height], box_[dim::width]}).boxes();
    return ceil_divide(blocks(), ceil_divide(target_.threads, boxes)) * block_;
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type in_type_, out_type_;
  int64_t width_, block_;  // filters in a panel, and in the panels that go together
  Extents box_;            // the largest, in whole patches and with one channel
  int64_t patches_;        // in that box
  Grid grid_;
};

}  // namespace cj::conv
