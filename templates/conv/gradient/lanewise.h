// Vectors of x times vectors of y, lane by lane: for few channels and filters in a group. The lanes are
// groups, or else neighbouring columns, which are added up at the end.
#pragma once

#include "templates/conv/gradient/leaf.h"

namespace cj::conv::gradient {

class Lanewise : public ProductLeaf {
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

  Lanewise(const Convolution& conv, const Target& target, const Choice& choice);

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  const char* objection() const;
  void count(const Tally& tally) const;
  std::function<void(const Block&)> open_finish(const Context& context) const override;

  /// Few sums would wait for one another, so the outputs of a patch then take turns among copies.
  static int64_t copies(const Choice& choice) {
    return std::clamp<int64_t>(8 / (choice.filters * choice.down * choice.across), 1, choice.patch);
  }

 private:
  /// Whether each box fetches the one below it. Both must fit the cache, and each must be one run of memory.
  bool streams() const {
    const double bytes = x_.bytes() + y_.bytes();
    return is_far(conv_, target_) && !choice_.planar && groups_ == conv_.groups && !choice_.x_staged &&
           !y_.is_staged() && has_packed_pixels(conv_.x) && has_packed_pixels(conv_.y) && reads_all_inputs(conv_) &&
           3 * bytes < real(target_.l2_bytes) && outputs_[dim::depth] == 1 &&
           (outputs_[dim::height] == 1 || outputs_[dim::width] == conv_.y.extents[dim::width]);
  }

  /// Of the largest block. If planar, each of its elements is a vector.
  Layout sums_layout() const override {
    Extents block = conv_.w.extents;
    block[dim::batch] = choice_.planar ? outputs_[dim::channel] : round_up(groups_, type_.lanes);
    Layout layout = dense_layout(block, choice_.planar ? channels_first : Order{1, 2, 3, 4, 0});
    for (int64_t& stride : layout.strides) stride *= choice_.planar ? type_.lanes : 1;
    return layout;
  }

  /// A box of w, and the first channel of x that it reads.
  struct Tile {
    Box weights;
    Index channel;
    int64_t filters;  // or one, for a vector of groups
  };
  void sweep(const Pass& pass) const override;
  void compute_tile(const Pass& pass, const Tile& tile) const;
  void prefetch_below(const Pass& pass, const Box& patch) const;
  Value load(const Tensor& tensor, const Point& point, int64_t count) const;
  void add_patch(const Pass& pass, const Tile& tile, const Box& patch, const RegisterTile& sums) const;

  Choice choice_;
  int along_, shared_;
  int64_t groups_;
  Type type_;
};

}  // namespace cj::conv::gradient
