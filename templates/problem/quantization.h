// How 8-bit tensors stand for real numbers.
#pragma once

#include "compiler/ir/builder.h"
#include "templates/problem/fields.h"

namespace cj {

/// An element q means (q - zero) * scale.
struct Quantization {
  ir::Scalar scalar = ir::Scalar::f32;
  int64_t zero = 0;
  float scale = 1;

  /// Reads `TENSOR.zero` and `TENSOR.scale`.
  static Quantization parse(const Fields& fields, std::string_view tensor, ir::Scalar scalar);
  /// Those keys, each after a space.
  std::string spell(std::string_view tensor) const;
  bool operator==(const Quantization&) const = default;

  /// From an element that was loaded as f32.
  ir::Value dequantize(ir::Value element) const;
  /// The nearest element, as a u32, to an f32 that is first clamped to the bounds. A NaN counts as the least.
  ir::Value quantize(ir::Value number, float least, float most) const;
};

}  // namespace cj
