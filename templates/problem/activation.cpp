#include "templates/problem/activation.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/math.h"

namespace cj {
namespace {

using ir::Value;

constexpr std::array operation_counts{0, 1, 2, 3, 24, 28, 24, 5, 42};

Value over_one_plus_decay(Value numerator, Value x) { return numerator / (ir::exp(x * -1) + 1); }

}  // namespace

Value Activation::operator()(Value x) const {
  switch (kind) {
    case Kind::relu: return at_least(x, 0);
    case Kind::relu6: return at_most(at_least(x, 0), 6);
    case Kind::leaky_relu: {
      const Value scaled = x * slope;
      return select_less(x, like(x, 0), scaled, x);
    }
    case Kind::sigmoid: return over_one_plus_decay(like(x, 1), x);
    case Kind::tanh: return ir::tanh(x);
    case Kind::silu: return over_one_plus_decay(x, x);
    case Kind::hardswish: return at_most(at_least(x + 3, 0), 6) * (1.0 / 6) * x;
    case Kind::gelu: return ir::normal_cdf(x) * x;
    case Kind::none: break;
  }
  return x;
}

int Activation::operations() const { return operation_counts[static_cast<int>(kind)]; }

// Where it saturates, the outputs stay small while the errors of those on its slope grow with the inputs.
double Activation::error_gain(double deviation) const {
  const double steepness = kind == Kind::tanh ? 0.53 : kind == Kind::sigmoid || kind == Kind::relu6 ? 0.13 : 0;
  return std::max(1.0, std::sqrt(steepness * deviation));
}

Activation parse_activation(const Fields& fields, ir::Scalar scalar) {
  Activation activation{fields.choice<Activation::Kind>("act", Activation::names)};
  if (activation.kind != Activation::Kind::leaky_relu) fields.forbid("slope", "applies only with act=leaky_relu");
  if (const std::optional<Field> slope = fields.find("slope")) activation.slope = slope->finite_number(scalar);
  return activation;
}

std::string spell_activation(const Activation& activation) {
  if (activation.kind == Activation::Kind::none) return "";
  const std::string text = fmt::format(" act={}", Activation::names[static_cast<int>(activation.kind)]);
  return activation.slope == Activation::default_slope ? text : fmt::format("{} slope={}", text, activation.slope);
}

}  // namespace cj
