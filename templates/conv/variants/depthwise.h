// One filter for each channel: vectors of channels, for a patch of outputs that share their inputs.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/conv/boxes.h"
#include "templates/conv/panels.h"

namespace cj::conv {

class Depthwise {
 public:
  static constexpr std::array knobs{
      Knob{"lines", 1, 8}, Knob{"tile", 1, 30}, Knob{"taps", 1, 16},  Knob{"vectors", 1, 1 << 30}, Knob{"depth"},
      Knob{"rows"},        Knob{"columns"},     Knob{"staged", 0, 1}, Knob{"order", 0, 1}};
  struct Choice {
    int64_t lines, tile;  // rows and columns of a patch
    int64_t taps;         // of a kernel row, in registers at once
    int64_t vectors;      // of channels in a box
    Pixels box;
    int64_t staged;
    int64_t order;  // an Outer
  };

  Depthwise(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.groups)),
        shape_{1, conv.groups, type_.lanes, 1},
        box_(box_extents(conv, std::min(choice.vectors * type_.lanes, conv.groups), choice.box)),
        grid_(box_grid(conv, target, box_[dim::channel], 1, choice.box, Outer(choice.order))) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type type_;
  Panels::Shape shape_;
  Extents box_;  // the largest
  Grid grid_;
};

}  // namespace cj::conv
