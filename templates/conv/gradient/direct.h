// Outer products of pixels of x and y: vectors from one of them, times broadcasts from the other.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/conv/gradient/reduction.h"

namespace cj::conv::gradient {

class Direct {
 public:
  static constexpr std::array knobs{Knob{"swapped", 0, 1}, Knob{"tile", 1, 30},    Knob{"vectors", 1, 8},
                                    Knob{"taps", 1, 16},   Knob{"filters"},        Knob{"channels"},
                                    Knob{"depth"},         Knob{"rows"},           Knob{"columns"},
                                    Knob{"parts"},         Knob{"x_staged", 0, 1}, Knob{"y_staged", 0, 1}};
  struct Choice {
    int64_t swapped;              // vectors hold channels, not filters
    int64_t tile, vectors, taps;  // broadcasts, vectors and taps of a kernel row in a register tile
    int64_t filters, channels;    // in a block
    Pixels box;
    int64_t parts;
    int64_t x_staged, y_staged;
  };

  Direct(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        along_(choice.swapped ? dim::channel : dim::batch),
        type_(vector_for(target, conv.scalar, choice.swapped ? conv.channels() : conv.filters())),
        inputs_(box_extents(conv, std::min(choice.channels, conv.channels()), choice.box)),
        outputs_(box_extents(conv, std::min(choice.filters, conv.filters()), choice.box)),
        reduction_(conv, target, {1, outputs_[dim::channel], inputs_[dim::channel], choice.box, choice.parts}) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  /// Of the largest block, in an odd number of vectors.
  Layout sums_layout() const {
    Extents block = conv_.w.extents;
    block[dim::batch] = outputs_[dim::channel];
    block[dim::channel] = inputs_[dim::channel];
    block[along_] = (ceil_divide(block[along_], type_.lanes) | 1) * type_.lanes;
    return dense_layout(block, {dim::depth, dim::height, dim::width, 1 - along_, along_});
  }

  /// Whether each tap's loop leaves out the columns for which it lies in the padding.
  bool skips_columns() const {
    const Axis& across = conv_.window[dim::width];
    return choice_.taps == 1 && across.is_padded() && (!choice_.x_staged || across.density() < 0.96);
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  int along_;  // the dimension of w that vectors hold
  Type type_;
  Extents inputs_, outputs_;  // of the largest box, with a block's channels and filters
  Reduction reduction_;
};

}  // namespace cj::conv::gradient
