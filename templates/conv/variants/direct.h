// Vectors of filters times broadcast pixels, for a tile of neighbouring columns.
#pragma once

#include "templates/conv/boxes.h"
#include "templates/conv/panels.h"
#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {

class Direct {
 public:
  static constexpr std::array knobs{
      Knob{"tile", 1, 32}, Knob{"vectors", 1, 8}, Knob{"chunk"},   Knob{"panels", 1, 1 << 30},
      Knob{"depth"},       Knob{"rows"},          Knob{"columns"}, Knob{"staged", 0, 1}};
  struct Choice {
    int64_t tile, vectors;  // columns and vectors of filters in a register tile
    int64_t chunk;          // channels in one pass over a box
    int64_t panels;         // in a box
    Pixels box;
    int64_t staged;
  };

  Direct(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.filters())),
        shape_{conv.groups, conv.filters(), choice.vectors * type_.lanes, std::min(choice.chunk, conv.channels())},
        chunks_(ceil_divide(conv.channels(), shape_.chunk)),
        filters_(std::min(choice.panels * shape_.width, conv.filters())),
        grid_(box_grid(conv, target, 1, filters_, choice.box)),
        inputs_(box_extents(conv, conv.channels(), choice.box)),
        outputs_(box_extents(conv, std::min(shape_.width, filters_), choice.box)) {}

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  Estimate estimate() const;
  void build(const Site& site) const;

 protected:
  /// A staged box has its padding, but it still pays to skip it where no test is left for run time.
  bool skips_columns() const { return !choice_.staged || inputs_[dim::width] == conv_.y.extents[dim::width]; }

  /// Prefetching costs time too, so it is kept for a filter that is mostly read from afar.
  bool streams_filter() const {
    const double bytes = real(filters_ * conv_.channels() * conv_.taps()) * conv_.element_bytes();
    const bool is_reused = real(conv_.pixels()) * real(conv_.channels()) > 4 * volume(inputs_);
    return (is_reused ? bytes : volume(conv_.w.extents) * conv_.element_bytes()) > 0.5 * real(target_.l2_bytes);
  }

  /// A tile reads several pixels of a pointwise layer at once, which the hardware does not see as one stream.
  bool streams_inputs() const {
    return conv_.taps() == 1 && conv_.groups == 1 && !choice_.staged && conv_.x.strides[dim::channel] == 1 &&
           conv_.x.strides[dim::width] == conv_.channels() && conv_.bytes() > 8 * real(target_.l2_bytes) &&
           inputs_[dim::depth] * inputs_[dim::height] == 1;
  }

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
