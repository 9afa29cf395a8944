#pragma once

#include <cmath>
#include <variant>

#include "templates/problem/activation.h"
#include "templates/problem/layout.h"
#include "templates/problem/quantization.h"

namespace cj {

/// What is done to each finished sum, in order, before it is stored in the result.
struct Epilogue {
  /// Adds an operand, such as a bias or a residual.
  struct Add {
    size_t operand;
    Quantization quantization{};  // of the operand
    bool operator==(const Add&) const = default;
  };
  /// Turns an integer sum into f32, and multiplies it by an operand.
  struct Scale {
    size_t operand;
    bool operator==(const Scale&) const = default;
  };
  /// Clamps, and rounds to 8 bits.
  struct Quantize {
    Quantization result;
    float least = -INFINITY, most = INFINITY;
    bool operator==(const Quantize&) const = default;
  };
  /// Adds a multiple of the result's old element.
  struct Accumulate {
    double scale;
    bool operator==(const Accumulate&) const = default;
  };
  using Step = std::variant<Add, Scale, Activation, Accumulate, Quantize>;

  std::vector<Step> steps;
  std::vector<Layout> operands;  // indexed as the result is; a solver that slices the result slices them too

  // These leave out a step that would change nothing.
  Epilogue& add(const Layout& operand, const Quantization& quantization = {}) {
    operands.push_back(operand);
    return with(Add{operands.size() - 1, quantization}, true);
  }
  Epilogue& scale(const Layout& operand) {
    operands.push_back(operand);
    return with(Scale{operands.size() - 1}, true);
  }
  Epilogue& activate(const Activation& activation) {
    return with(activation, activation.kind != Activation::Kind::none);
  }
  /// An activation that only clamps is part of the rounding.
  Epilogue& activate_and_quantize(const Activation& activation, const Quantization& result) {
    if (!ir::is_8_bit(result.scalar)) return activate(activation);
    if (activation.kind == Activation::Kind::relu) return with(Quantize{result, 0}, true);
    if (activation.kind == Activation::Kind::relu6) return with(Quantize{result, 0, 6}, true);
    return activate(activation).with(Quantize{result}, true);
  }
  Epilogue& accumulate(double scale) { return with(Accumulate{scale}, scale != 0); }
  Epilogue& with(const Step& step, bool matters) {
    if (matters) steps.push_back(step);
    return *this;
  }

  bool operator==(const Epilogue&) const = default;
  /// The arithmetic instructions of its steps, with so many for each that is not an activation's.
  int operations(int each_addition = 1) const {
    int count = 0;
    for (const Step& step : steps) {
      const int additions = holds_alternative<Quantize>(step) ? 5 : holds_alternative<Scale>(step) ? 2 : 1;
      count += holds_alternative<Activation>(step) ? get<Activation>(step).operations() : additions * each_addition;
    }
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
