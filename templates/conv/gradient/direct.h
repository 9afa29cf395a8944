// Outer products of pixels of x and y: vectors from one of them, times broadcasts from the other.
#pragma once

#include "templates/conv/gradient/leaf.h"
#include "templates/conv/gradient/pairs.h"

namespace cj::conv::gradient {

class Direct : public ProductLeaf {
 public:
  static constexpr std::array knobs{
      Knob{"swapped", 0, 1},  Knob{"tile", 1, 30},    Knob{"vectors", 1, 8}, Knob{"taps", 1, 16}, Knob{"filters"},
      Knob{"channels"},       Knob{"depth"},          Knob{"rows"},          Knob{"columns"},     Knob{"parts"},
      Knob{"x_staged", 0, 1}, Knob{"y_staged", 0, 1}, Knob{"dot", 0, 1}};
  struct Choice {
    int64_t swapped;              // vectors hold channels, not filters
    int64_t tile, vectors, taps;  // broadcasts, vectors and taps of a kernel row in a register tile
    int64_t filters, channels;    // in a block
    Pixels box;
    int64_t parts;
    int64_t x_staged, y_staged;
    int64_t dot;  // whether it multiplies pairs of bf16
  };

  Direct(const Convolution& conv, const Target& target, const Choice& choice);

  static std::vector<Choice> propose(const Convolution& conv, const Target& target);
  const char* objection() const;
  void count(const Tally& tally) const;
  std::function<void(const Visit&)> open(const Context& context, const Source::Read& x,
                                         const Source::Read& y) const override;
  std::function<void(const Block&)> open_finish(const Context& context) const override;

 protected:
  /// Of the largest block, in an odd number of vectors.
  Layout sums_layout() const override {
    Extents block = conv_.w.extents;
    block[dim::batch] = outputs_[dim::channel];
    block[dim::channel] = inputs_[dim::channel];
    block[along_] = (ceil_divide(block[along_], type_.lanes) | 1) * type_.lanes;
    return dense_layout(block, {dim::depth, dim::height, dim::width, 1 - along_, along_});
  }

  /// Whether each tap's loop leaves out the columns for which it lies in the padding.
  bool skips_columns() const {
    const Axis& across = conv_.window[dim::width];
    return !choice_.dot && choice_.taps == 1 && across.is_padded() && (!choice_.x_staged || across.density() < 0.96);
  }

  ColumnPairs pairs_of(const Source& source) const { return {source.window(), &source == &x_ ? inputs_ : outputs_}; }

  void sweep(const Pass& pass) const override;
  Address operand(const Pass& pass, const Box& tile, Point pixel, bool of_x, int64_t tap, int64_t channel) const;
  std::vector<Lookahead> next_planes(const Pass& pass, const Box& tile, const Point& first) const;
  void for_each_pixel(const Pass& pass, const Box& tile, int64_t sums,
                      const std::function<void(const Point&, bool is_unpaired)>& body) const;
  void compute_tile(const Pass& pass, const Box& tile) const;

  Choice choice_;
  int along_;  // the dimension of w that vectors hold
  Type type_;
  Multiplier multiplier_;
};

}  // namespace cj::conv::gradient
