// Vectors of filters times broadcast pixels, for a tile of neighbouring columns.
#pragma once

#include "templates/blocks/copy.h"
#include "templates/conv/boxes.h"
#include "templates/conv/panels.h"
#include "templates/plan/cost.h"

namespace cj::conv {

class Direct {
 public:
  static constexpr std::array knobs{
      Knob{"tile", 1, 32}, Knob{"vectors", 1, 8}, Knob{"chunk"},        Knob{"panels", 1, 1 << 30},
      Knob{"depth"},       Knob{"rows"},          Knob{"columns"},      Knob{"staged", 0, 1},
      Knob{"order", 0, 1}, Knob{"fetch_x", 0, 1}, Knob{"fetch_w", 0, 1}};
  struct Choice {
    int64_t tile, vectors;  // columns and vectors of filters in a register tile
    int64_t chunk;          // channels in one pass over a box
    int64_t panels;         // in a box
    Pixels box;
    int64_t staged;
    int64_t order;             // an Outer
    int64_t fetch_x, fetch_w;  // whether tiles prefetch them
  };

  Direct(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.filters())),
        shape_{conv.groups, conv.filters(), choice.vectors * type_.lanes, std::min(choice.chunk, conv.channels())},
        chunks_(ceil_divide(conv.channels(), shape_.chunk)),
        filters_(std::min(choice.panels * shape_.width, conv.filters())),
        grid_(box_grid(conv, target, 1, filters_, choice.box, Outer(choice.order))),
        inputs_(box_extents(conv, conv.channels(), choice.box)),
        outputs_(box_extents(conv, std::min(shape_.width, filters_), choice.box)) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  /// A staged box has its padding, but it still pays to skip it where no test is left for run time.
  bool skips_columns() const { return !choice_.staged || inputs_[dim::width] == conv_.y.extents[dim::width]; }

  /// Whether the next box of x is the next bytes.
  bool can_fetch_inputs() const {
    return conv_.taps() == 1 && conv_.groups == 1 && !choice_.staged && conv_.x.strides[dim::channel] == 1 &&
           conv_.x.strides[dim::width] == conv_.channels() && inputs_[dim::depth] * inputs_[dim::height] == 1;
  }
  Choice with_usual_prefetches() const;

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type type_;
  Panels::Shape shape_;
  int64_t chunks_;
  int64_t filters_;  // in a box
  Grid grid_;
  Extents inputs_, outputs_;  // of the largest box: with all channels, and with one panel's filters
};

}  // namespace cj::conv
