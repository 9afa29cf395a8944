// Vectors of filters times broadcast pixels, for a tile of neighbouring columns.
#pragma once

#include "templates/blocks/contraction.h"
#include "templates/conv/leaf.h"
#include "templates/conv/panels.h"

namespace cj::conv {

class Direct : public Leaf {
 public:
  static constexpr std::array knobs{
      Knob{"tile", 1, 32}, Knob{"vectors", 1, 8}, Knob{"chunk"},         Knob{"panels", 1, 1 << 30},
      Knob{"depth"},       Knob{"rows"},          Knob{"columns"},       Knob{"staged", 0, 1},
      Knob{"order", 0, 1}, Knob{"fetch_x", 0, 1}, Knob{"fetch_w", 0, 1}, Knob{"dot", 0, 1}};
  struct Choice {
    int64_t tile, vectors;  // columns and vectors of filters in a register tile
    int64_t chunk;          // channels in one pass over a box
    int64_t panels;         // in a box
    Pixels box;
    int64_t staged;
    int64_t order;             // an Outer
    int64_t fetch_x, fetch_w;  // whether tiles prefetch them
    int64_t dot;               // whether they use the multiplier of one of the target's extensions
  };

  Direct(const Convolution& conv, const Target& target, const Choice& choice);

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  const char* objection() const;
  void count(const Tally& tally) const;
  Packed pack(const Context& context) const override { return {panels_.pack(context)}; }
  Compute open(const Task& task) const override {
    return [=, this](const Span& group, const Box& box) { compute(task, group.begin, box); };
  }

  /// Decides at run time whether a tile is computed.
  using IfWanted = std::function<void(const Box& tile, const Builder::Body& compute)>;
  /// If the task has no packed filter, each part of it is packed when it is needed.
  void compute(const Task& task, const Index& group, const Box& box, const IfWanted& if_wanted = {}) const;

  /// Where the input is shorter than the kernel, as in the gradient of a kernel that spans an axis, a tile loops over
  /// it and not over the taps.
  static int64_t steps_along(const Axis& axis) {
    return axis.dilation == 1 ? std::min(axis.kernel, axis.input) : axis.kernel;
  }
  /// The most taps that a tile visits.
  static int64_t visited_taps(const Convolution& conv) {
    return steps_along(conv.window[dim::depth]) * steps_along(conv.window[dim::height]) *
           conv.window[dim::width].kernel;
  }

 protected:
  /// A staged box has its padding, but it still pays to skip it where no test is left for run time.
  bool skips_columns() const {
    return !needs_padding() && (!choice_.staged || inputs_[dim::width] == conv_.y.extents[dim::width]);
  }
  /// The sums start with what cancels the zero point for all taps, so none may be skipped.
  bool needs_padding() const { return panels_.zero != 0; }
  bool can_read_in_place() const;

  /// Whether the next box of x is the next bytes.
  bool can_fetch_inputs() const {
    return conv_.taps() == 1 && conv_.groups == 1 && !choice_.staged && conv_.x.strides[dim::channel] == 1 &&
           conv_.x.strides[dim::width] == conv_.channels() && inputs_[dim::depth] * inputs_[dim::height] == 1;
  }
  Choice with_usual_prefetches() const;

  /// One chunk of one panel, over one box.
  struct Pass {
    Tensor x, w;
    Address part;
    Index panel;  // within the box
    Span channels;
    Box box;
  };
  std::vector<Sum> compute_tile(const Pass& pass, const Box& tile) const;
  std::vector<Lookahead> lookaheads(const Pass& pass, const Box& tile, const Index& tap) const;
  Lookahead next_inputs(const Pass& pass, const Box& tile) const;

  Choice choice_;
  Type type_;
  Multiplier multiplier_;
  Panels panels_;
  int64_t chunks_;
  int64_t filters_;           // in a box
  Extents inputs_, outputs_;  // of the largest box: with all channels, and with one panel's filters
};

}  // namespace cj::conv
