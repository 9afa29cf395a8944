// Vectors of x times vectors of y, lane by lane: for few channels and filters in a group. The lanes are
// groups, or else neighbouring columns, which are added up at the end.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/conv/gradient/reduction.h"

namespace cj::conv::gradient {

class Lanewise {
 public:
  static constexpr std::array knobs{Knob{"planar", 0, 1},  Knob{"filters", 1, 8}, Knob{"down", 1, 16},
                                    Knob{"across", 1, 16}, Knob{"patch", 1, 16},  Knob{"groups"},
                                    Knob{"depth"},         Knob{"rows"},          Knob{"columns"},
                                    Knob{"parts"},         Knob{"x_staged", 0, 1}};
  struct Choice {
    int64_t planar;                 // the lanes are columns
    int64_t filters, down, across;  // filters and taps whose sums are in registers
    int64_t patch;                  // outputs that share their inputs: rows if planar, else columns
    int64_t groups;                 // in a block
    Pixels box;
    int64_t parts;
    int64_t x_staged;
  };

  Lanewise(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        along_(choice.planar ? dim::width : dim::channel),
        shared_(choice.planar ? dim::height : dim::width),
        groups_(std::min(choice.groups, conv.groups)),
        inputs_(box_extents(conv, groups_ * conv.channels(), choice.box)),
        outputs_(box_extents(conv, groups_ * conv.filters(), choice.box)),
        type_(vector_for(target, conv.scalar, outputs_[along_])),
        reduction_(conv, target, {groups_, conv.filters(), conv.channels(), choice.box, choice.parts}) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  bool stages_y() const { return !conv_.y.is_contiguous(along_) || (choice_.planar && conv_.y.block > 1); }
  /// Whether each box fetches the one below it. Both must fit the cache, and each must be one run of memory.
  bool streams() const {
    const double bytes = Stager::bytes(conv_, inputs_) + volume(outputs_) * conv_.element_bytes();
    return is_far(conv_, target_) && !choice_.planar && groups_ == conv_.groups && !choice_.x_staged && !stages_y() &&
           has_packed_pixels(conv_.x) && has_packed_pixels(conv_.y) && reads_all_inputs(conv_) &&
           3 * bytes < real(target_.l2_bytes) && outputs_[dim::depth] == 1 &&
           (outputs_[dim::height] == 1 || outputs_[dim::width] == conv_.y.extents[dim::width]);
  }
  /// Few sums would wait for one another, so the outputs of a patch then take turns among copies.
  static int64_t copies(const Choice& choice) {
    return std::clamp<int64_t>(8 / (choice.filters * choice.down * choice.across), 1, choice.patch);
  }

  /// Of the largest block. If planar, each of its elements is a vector.
  Layout sums_layout() const {
    Extents block = conv_.w.extents;
    block[dim::batch] = choice_.planar ? outputs_[dim::channel] : round_up(groups_, type_.lanes);
    Layout layout = dense_layout(block, choice_.planar ? channels_first : Order{1, 2, 3, 4, 0});
    for (int64_t& stride : layout.strides) stride *= choice_.planar ? type_.lanes : 1;
    return layout;
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  int along_, shared_;
  int64_t groups_;
  Extents inputs_, outputs_;  // of the largest box, with a block's channels and filters
  Type type_;
  Reduction reduction_;
};

}  // namespace cj::conv::gradient
