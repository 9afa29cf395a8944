// Winograd's method: transform tiles of x and the filter, multiply matrices at each point, transform back.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/conv/boxes.h"
#include "templates/conv/winograd/spectrum.h"
#include "templates/plan/cost.h"

namespace cj::conv {

class Winograd {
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

  Winograd(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        patches_{&conv, choice.down, choice.across},
        out_type_(vector_for(target, conv.scalar, conv.filters())),
        width_(choice.vectors * out_type_.lanes),
        block_(width_ * std::min(choice.panels, ceil_divide(conv.filters(), width_))),
        box_(patches_.whole(box_extents(conv, 1, choice.box))),
        count_(patches_.count(box_)),
        grid_(grid_for(filters_per_task())) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  int64_t points() const { return patches_.points(); }

  int64_t blocks() const { return ceil_divide(conv_.filters(), block_); }

  Choice with_usual_prefetches() const;

  /// The part of the filter that is transposed at once, on its way to being transformed.
  Layout piece_layout() const {
    constexpr int64_t most_channels = 32;
    return dense_layout({out_type_.lanes, std::min(conv_.channels(), most_channels), 1, conv_.w.extents[dim::height],
                         conv_.w.extents[dim::width]},
                        {1, 2, 3, 4, 0});
  }

  Extents with_channels(int64_t channels) const {
    Extents box = box_;
    box[dim::channel] = channels;
    return box;
  }

  Grid grid_for(int64_t filters) const {
    return box_grid(conv_, target_, 1, filters, {box_[dim::depth], box_[dim::height], box_[dim::width]},
                    Outer::filters);
  }

  /// Tasks share the filters, and each transforms the same inputs, only if there are too few pixels to share.
  int64_t filters_per_task() const {
    return ceil_divide(blocks(), ceil_divide(target_.threads, grid_for(conv_.filters()).boxes())) * block_;
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Patches patches_;
  Type out_type_;
  int64_t width_, block_;  // filters in a panel, and in the panels that go together
  Extents box_;            // the largest, in whole patches and with one channel
  int64_t count_;          // of patches in that box
  Grid grid_;
};

}  // namespace cj::conv
