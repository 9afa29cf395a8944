#pragma once

#include "compiler/ir/builder.h"
#include "templates/problem/fields.h"

namespace cj {

struct Activation {
  enum class Kind { none, relu, relu6, leaky_relu, sigmoid, tanh, silu, hardswish, gelu };
  static constexpr std::array<std::string_view, 9> names{"none", "relu", "relu6",     "leaky_relu", "sigmoid",
                                                         "tanh", "silu", "hardswish", "gelu"};
  static constexpr double default_slope = 0.01;

  Kind kind = Kind::none;
  double slope = default_slope;

  bool operator==(const Activation&) const = default;
  ir::Value operator()(ir::Value x) const;
  /// The arithmetic instructions that it takes, roughly.
  int operations() const;
  /// How much it enlarges the relative error of normally distributed inputs of this deviation.
  double error_gain(double deviation) const;
};

/// Reads `act` and `slope`.
Activation parse_activation(const Fields& fields, ir::Scalar scalar);
/// The canonical keys, each after a space.
std::string spell_activation(const Activation& activation);

}  // namespace cj
