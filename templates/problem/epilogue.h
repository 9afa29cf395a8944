#pragma once

#include <variant>

#include "templates/problem/activation.h"
#include "templates/problem/layout.h"

namespace cj {

/// What is done to each finished sum, in order, before it is stored in the result.
struct Epilogue {
  /// Adds an operand, such as a bias or a residual.
  struct Add {
    size_t operand;
    bool operator==(const Add&) const = default;
  };
  /// Adds a multiple of the result's old element.
  struct Accumulate {
    double scale;
    bool operator==(const Accumulate&) const = default;
  };
  using Step = std::variant<Add, Activation, Accumulate>;

  std::vector<Step> steps;
  std::vector<Layout> operands;  // indexed as the result is; a solver that slices the result slices them too

  // These leave out a step that would change nothing.
  Epilogue& add(const Layout& operand) {
    operands.push_back(operand);
    return with(Add{operands.size() - 1}, true);
  }
  Epilogue& activate(const Activation& activation) {
    return with(activation, activation.kind != Activation::Kind::none);
  }
  Epilogue& accumulate(double scale) { return with(Accumulate{scale}, scale != 0); }
  Epilogue& with(const Step& step, bool matters) {
    if (matters) steps.push_back(step);
    return *this;
  }

  bool operator==(const Epilogue&) const = default;
  /// The arithmetic instructions of its steps, with so many for each addition.
  int operations(int each_addition = 1) const {
    int count = 0;
    for (const Step& step : steps)
      count += holds_alternative<Activation>(step) ? get<Activation>(step).operations() : each_addition;
    return count;
  }
  /// How much it enlarges the relative error of normally distributed sums of this deviation.
  double error_gain(double deviation) const {
    double gain = 1;
    for (const Step& step : steps)
      gain *= holds_alternative<Activation>(step) ? get<Activation>(step).error_gain(deviation) : 1;
    return gain;
  }
};

/// Whether an operand has only one element for each channel, as a bias does.
inline bool is_per_channel(const Layout& layout) { return layout.strides == Extents{0, layout.strides[dim::channel]}; }

}  // namespace cj
