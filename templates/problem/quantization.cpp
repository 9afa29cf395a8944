#include "templates/problem/quantization.h"

#include <algorithm>
#include <cmath>

namespace cj {

Quantization Quantization::parse(const Fields& fields, std::string_view tensor, ir::Scalar scalar) {
  Quantization parsed{scalar};
  const std::string zero_key = fmt::format("{}.zero", tensor), scale_key = fmt::format("{}.scale", tensor);
  if (!ir::is_8_bit(scalar)) {
    for (const std::string& key : {zero_key, scale_key}) fields.forbid(key, "applies only to a tensor of u8 or s8");
  }
  if (const std::optional<Field> zero = fields.find(zero_key)) {
    parsed.zero = zero->integer(ir::range_of(scalar).min);
    if (const int64_t most = ir::range_of(scalar).max; parsed.zero > most)
      zero->reject(fmt::format("is out of range: the most is {}", most));
  }
  if (const std::optional<Field> scale = fields.find(scale_key)) {
    parsed.scale = static_cast<float>(scale->finite_number(ir::Scalar::f32));
    if (parsed.scale <= 0 || !std::isfinite(1 / parsed.scale)) scale->reject("must be positive, and not too near 0");
  }
  return parsed;
}

std::string Quantization::spell(std::string_view tensor) const {
  return (zero == 0 ? "" : fmt::format(" {}.zero={}", tensor, zero)) +
         (scale == 1 ? "" : fmt::format(" {}.scale={}", tensor, scale));
}

ir::Value Quantization::dequantize(ir::Value element) const {
  if (zero != 0) element = element + static_cast<double>(-zero);
  return scale == 1 ? element : element * scale;
}

// Rounding keeps the order of numbers, so one clamp serves for the bounds and for the type.
ir::Value Quantization::quantize(ir::Value number, float least, float most) const {
  ir::Builder& builder = *number.builder;
  const float inverse = 1 / scale;
  const auto in_steps = [&](float bound) {
    const auto [first, last] = ir::range_of(scalar);
    return like(number, std::clamp(bound * inverse, static_cast<float>(first - zero), static_cast<float>(last - zero)));
  };
  if (inverse != 1) number = number * inverse;
  number = builder.compute(ir::Op::max, number, in_steps(least));
  number = builder.compute(ir::Op::min, number, in_steps(most));
  const ir::Value steps = builder.compute(ir::Op::to_u32, builder.compute(ir::Op::round, number));
  return zero == 0 ? steps : steps + static_cast<double>(zero);
}

}  // namespace cj
