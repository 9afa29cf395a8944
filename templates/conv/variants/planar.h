// Vectors of pixels times broadcast weights: for planes in memory, and for few filters or channels in a group.
#pragma once

#include "templates/blocks/contraction.h"
#include "templates/conv/leaf.h"
#include "templates/conv/panels.h"

namespace cj::conv {

class Planar : public Leaf {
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

  Planar(const Convolution& conv, const Target& target, const Choice& choice);

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  const char* objection() const;
  void count(const Tally& tally) const;
  Packed pack(const Context& context) const override { return {panels_.pack(context)}; }
  Compute open(const Task& task) const override {
    return [=, this](const Span& groups, const Box& box) { compute(task, groups, box); };
  }

 protected:
  static bool can_read_in_place(const Convolution& conv) {
    return conv.x.block == 1 && conv.x.is_contiguous(dim::width) && conv.window[dim::width].stride == 1 &&
           std::ranges::none_of(conv.window, &Axis::is_padded);
  }

  /// Whether each channel of a box is one tile's piece of a row.
  bool can_fetch_inputs() const {
    return conv_.taps() == 1 && can_read_in_place(conv_) &&
           volume(inputs_) <= real(inputs_[dim::channel] * choice_.vectors * type_.lanes);
  }
  bool can_fetch_outputs() const { return conv_.y.block == 1 && conv_.y.strides[dim::width] == 1; }
  Choice with_usual_prefetches() const;

  /// One panel over one box.
  struct Pass {
    const Tensor &x, &y;
    Tensor w;
    Index first_channel;
    std::optional<Address> ahead;  // this panel's share of the next box, in x's first channel
  };
  void compute(const Task& task, const Span& groups, const Box& box) const;
  Value load_pixels(const Pass& pass, const Box& tile, Point point, int64_t vector, const Index& kw) const;
  std::vector<Sum> compute_tile(const Pass& pass, const Box& tile) const;
  Point row_for(const Pass& pass, const Box& tile, const Point& weight) const;
  void add_tap(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& tap) const;
  void add_column(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& top) const;
  int64_t prefetch_share() const { return ceil_divide(inputs_[dim::width], ceil_divide(filters_, choice_.filters)); }

  Choice choice_;
  Type type_;
  Panels panels_;
  int64_t groups_, filters_;  // in a box
  Extents inputs_, outputs_;  // of the largest box: in whole vectors with the channels of x, and with those of y
};

}  // namespace cj::conv
