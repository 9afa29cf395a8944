// The functions of single elements. Every elementwise operator of ONNX is an expression of these.
#pragma once

#include "templates/loops/element.h"
#include "templates/problem/activation.h"

namespace cj::loops {

struct Function {
  enum class Kind {
    // Of one number.
    copy,
    activate,
    abs,
    sqrt,
    exp,
    log,
    erf,
    sin,
    cos,
    floor,
    round,
    // Of two.
    add,
    subtract,
    multiply,
    divide,
    min,
    max,
    power,
    equal,
    less,
    // Of three.
    where,
    // Of a number, a scale and a zero point.
    dequantize,
    quantize_u8,
    quantize_s8,
  };

  Kind kind = Kind::copy;
  Activation activation{};

  bool operator==(const Function&) const = default;
  /// But for `copy`.
  static std::vector<Function> all();
  std::string_view name() const;
  size_t arity() const { return kind >= Kind::where ? 3 : kind >= Kind::add ? 2 : 1; }
  bool quantizes() const { return kind >= Kind::quantize_u8; }
  /// The arithmetic instructions that it takes, roughly.
  int operations() const;
  /// Reducing a large angle takes more digits than f32 has, and so does a power by way of a logarithm.
  bool needs_f64(std::optional<double> second) const;

  /// On the host.
  Number operator()(Number a, Number b, Number c) const;
  /// `second` is the value of `operands[1]`, if that is a known number.
  ir::Value operator()(std::span<const ir::Value> operands, std::optional<double> second) const;
};

}  // namespace cj::loops
