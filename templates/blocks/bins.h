// Which inputs each output of a pooling covers, along one axis, and the other way round.
#pragma once

#include "templates/plan/tiling.h"
#include "templates/problem/window.h"

namespace cj {

/// A way through the elements that some neighbouring targets read.
struct Walk {
  struct Use {
    int64_t target;  // counted from the first
    Index tap;
  };
  using Visit = std::function<void(const Index& position, const std::vector<Use>&)>;

  Index steps = 1;
  int64_t most_steps = 1;
  bool overhangs = false;  // it may visit positions outside the tensor
  /// An unrolled walk visits all its elements in one step.
  std::function<void(const Index& step, const Visit&)> take;
};

enum class Divisor { valid, padded, kernel, number };

struct Bins {
  /// With a stride, if all the bins are alike.
  static Bins adaptive(int64_t input, int64_t output);

  Axis axis;  // if uneven, `kernel` is the largest bin
  bool is_uneven = false;
  bool overhangs = false;  // unrolled walks have no guards, and their reader fills in for what lies outside

  /// The windows that an input lies in, at most.
  int64_t overlap() const;
  /// The position of a window's first tap.
  Index start(Builder& builder, const Index& output) const;
  /// The first of its taps that lies in the input, and the end of those.
  std::pair<Index, Index> taps_inside(Builder& builder, const Index& output) const;
  bool may_be_empty() const {
    return !is_uneven && axis.is_padded() && (axis.dilation > 1 || axis.widest_pad() >= axis.kernel);
  }
  /// Whether a walk can serve several targets. Toward outputs, they start at a multiple of the stride.
  bool unrolls(bool toward_outputs) const;

  /// Unless it unrolls, there is one target.
  Walk inputs_of(Builder& builder, const Span& outputs, bool unrolled) const;
  Walk outputs_of(Builder& builder, const Span& inputs, bool unrolled) const;

  /// How many inputs that many outputs read at most, and the reverse.
  int64_t input_reach(int64_t outputs) const;
  int64_t output_reach(int64_t inputs) const;
  /// Spans of those sizes that hold what is read.
  Span input_span(Builder& builder, const Span& outputs) const;
  Span output_span(Builder& builder, const Span& inputs) const;

  bool has_one_divisor(Divisor divisor) const;
  Index divisor_of(Builder& builder, const Index& output, Divisor divisor) const;
};

}  // namespace cj
