// Vectors of pixels times broadcast weights: for planes in memory, and for few filters or channels in a group.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/conv/boxes.h"
#include "templates/conv/panels.h"
#include "templates/plan/cost.h"

namespace cj::conv {

class Planar {
 public:
  static constexpr std::array knobs{
      Knob{"filters", 1, 30},     Knob{"lines", 1, 30}, Knob{"vectors", 1, 30}, Knob{"groups"},
      Knob{"panels", 1, 1 << 30}, Knob{"depth"},        Knob{"rows"},           Knob{"columns"},
      Knob{"staged", 0, 1},       Knob{"order", 0, 1},  Knob{"fetch_x", 0, 1},  Knob{"fetch_y", 0, 1}};
  struct Choice {
    int64_t filters, lines, vectors;  // of a register tile, whose lines share the rows that they read
    int64_t groups, panels;           // in a box
    Pixels box;
    int64_t staged;
    int64_t order;             // an Outer
    int64_t fetch_x, fetch_y;  // whether tiles prefetch them
  };

  Planar(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.y.extents[dim::width])),
        shape_{conv.groups, conv.filters(), choice.filters, conv.channels()},
        groups_(std::min(choice.groups, conv.groups)),
        filters_(std::min(choice.panels * choice.filters, conv.filters())),
        grid_(box_grid(conv, target, groups_, filters_, choice.box, Outer(choice.order))),
        inputs_(in_whole_vectors(box_extents(conv, groups_ * conv.channels(), choice.box))),
        outputs_(box_extents(conv, groups_ * filters_, choice.box)) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  static bool can_read_in_place(const Convolution& conv) {
    return conv.x.block == 1 && conv.x.is_contiguous(dim::width) && conv.window[dim::width].stride == 1 &&
           std::ranges::none_of(conv.window, &Axis::is_padded);
  }

  Extents in_whole_vectors(Extents box) const {
    box[dim::width] = round_up(box[dim::width], type_.lanes);
    return box;
  }

  /// Whether each channel of a box is one tile's piece of a row.
  bool can_fetch_inputs() const {
    return conv_.taps() == 1 && can_read_in_place(conv_) &&
           volume(inputs_) <= real(inputs_[dim::channel] * choice_.vectors * type_.lanes);
  }
  bool can_fetch_outputs() const { return conv_.y.block == 1 && conv_.y.strides[dim::width] == 1; }
  Choice with_usual_prefetches() const;

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type type_;
  Panels::Shape shape_;
  int64_t groups_, filters_;  // in a box
  Grid grid_;
  Extents inputs_, outputs_;  // of the largest box, with the channels of x and of y
};

}  // namespace cj::conv
