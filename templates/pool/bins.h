// Which inputs each output of a pooling covers, along one axis, and the other way round.
#pragma once

#include "templates/window.h"

namespace cj::pool {

/// A way through the elements that some neighbouring targets read.
struct Walk {
  struct Use {
    int64_t target;  // counted from the first
    Index tap;
  };
  using Visit = std::function<void(const Index& position, const std::vector<Use>&)>;

  Index steps = 1;
  int64_t most_steps = 1;
  /// An unrolled walk visits all its elements in one step.
  std::function<void(const Index& step, const Visit&)> take;
};

enum class Divisor { valid, padded, kernel, number };

struct Bins {
  /// With a stride, if all the bins are alike.
  static Bins adaptive(int64_t input, int64_t output);

  Axis axis;  // if uneven, `kernel` is the largest bin
  bool is_uneven = false;

  /// The windows that an input lies in, at most.
  int64_t overlap() const;
  /// Whether a walk can serve several targets. Toward outputs, they start at a multiple of the stride.
  bool unrolls(bool toward_outputs) const;

  /// Unless it unrolls, there is one target. A descending walk goes from the last input to the first.
  Walk inputs_of(Builder& builder, const Span& outputs, bool unrolled, bool descending) const;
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

}  // namespace cj::pool
