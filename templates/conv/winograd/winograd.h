// Winograd's method: transform tiles of x and the filter, multiply matrices at each point, transform back.
// The patches that the guard suspects go to a second leaf, the direct one.
#pragma once

#include "templates/conv/variants/direct.h"
#include "templates/conv/winograd/patch_guard.h"

namespace cj::conv {

class Winograd : public Leaf {
 public:
  static constexpr std::array knobs{
      Knob{"down", 1, 7}, Knob{"across", 1, 7}, Knob{"tile", 1, 30}, Knob{"vectors", 1, 8}, Knob{"panels", 1, 1 << 30},
      Knob{"depth"},      Knob{"rows"},         Knob{"columns"},     Knob{"fetch_w", 0, 1}};
  struct Choice {
    int64_t down, across;   // outputs of one transform, which make a patch
    int64_t tile, vectors;  // patches and vectors of filters in a register tile
    int64_t panels;         // whose products are transformed back together
    Pixels box;
    int64_t fetch_w;  // whether tiles prefetch the filter
  };

  Winograd(const Convolution& conv, const Target& target, const Choice& choice);

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  const char* objection() const;
  void count(const Tally& tally) const;
  std::vector<Outline> parts() const;
  /// The transformed filter, and after it a constant one as the fallback wants it.
  Packed pack(const Context& context) const override;
  Compute open(const Task& task) const override;

 protected:
  int64_t points() const { return patches_.points(); }

  int64_t blocks() const { return ceil_divide(conv_.filters(), block_); }

  Choice with_usual_prefetches() const;

  /// Of a sum at one point.
  int64_t terms() const { return patches_.pieces() * conv_.channels(); }

  /// The part of the filter that is transposed at once, on its way to being transformed.
  Layout part_layout() const {
    return patches_.taps_layout(out_type_, std::min(conv_.channels(), std::clamp<int64_t>(2048 / conv_.taps(), 1, 32)));
  }

  Extents with_channels(int64_t channels) const {
    Extents box = box_;
    box[dim::channel] = channels;
    return box;
  }
  /// The same without the outputs that lie past the end of y.
  Extents clipped(int64_t channels) const { return box_extents(conv_, channels, {box_[2], box_[3], box_[4]}); }

  Grid grid_for(int64_t filters) const {
    return block_grid(conv_, target_, 1, filters, {box_[dim::depth], box_[dim::height], box_[dim::width]},
                      Outer::filters);
  }

  /// Tasks share the filters, and each transforms the same inputs, only if there are too few pixels to share.
  int64_t filters_per_task() const {
    return ceil_divide(blocks(), ceil_divide(target_.threads, grid_for(conv_.filters()).boxes())) * block_;
  }

  /// Its filter's layout does not depend on the box, so that kernels for other shapes can share it.
  Direct::Choice fallback_choice() const;
  int64_t block_elements() const { return checked_multiply(points() * block_, terms()); }
  void transform_filter(const Context& context, const Address& filter) const;
  class Open;

  Choice choice_;
  Patches patches_;
  Type out_type_;
  int64_t width_, block_;  // filters in a panel, and in the panels that go together
  Extents box_;            // the largest, in whole patches and with one channel
  int64_t count_;          // of patches in that box
};

}  // namespace cj::conv
