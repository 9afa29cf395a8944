#include "templates/loops/function.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/math.h"

namespace cj::loops {
namespace {

using ir::Value;
using Kind = Function::Kind;

struct Facts {
  const char* name;
  int operations;
};
constexpr auto facts = std::to_array<Facts>(
    {{"copy", 0},  {"", 0},     {"abs", 2},   {"sqrt", 8},       {"exp", 20},         {"log", 32},
     {"erf", 56},  {"sin", 48}, {"cos", 48},  {"floor", 3},      {"round", 1},        {"add", 1},
     {"sub", 1},   {"mul", 1},  {"div", 6},   {"min", 3},        {"max", 3},          {"pow", 64},
     {"equal", 2}, {"less", 2}, {"where", 2}, {"dequantize", 2}, {"quantize_u8", 10}, {"quantize_s8", 10}});

Number activated(const Activation& activation, Number x) {
  using enum Activation::Kind;
  switch (activation.kind) {
    case relu: return std::max<Number>(x, 0);
    case relu6: return std::clamp<Number>(x, 0, 6);
    case leaky_relu: return x < 0 ? activation.slope * x : x;
    case sigmoid: return 1 / (1 + std::exp(-x));
    case tanh: return std::tanh(x);
    case silu: return x / (1 + std::exp(-x));
    case hardswish: return x * std::clamp<Number>(x + 3, 0, 6) / 6;
    case gelu: return x * std::erfc(-x / std::sqrt(Number{2})) / 2;
    case none: break;
  }
  return x;
}

std::pair<double, double> range_of(Kind quantize) {
  return quantize == Kind::quantize_u8 ? std::pair(0, 255) : std::pair(-128, 127);
}

bool is_a_few_products(double exponent) {
  return exponent != 0 && std::abs(exponent) <= 16 && exponent == std::floor(exponent);
}

Value power_of(Value base, Value exponent, std::optional<double> known) {
  if (known == 0.5) {
    const Value root = ir::power(base, 0.5) + 0.0, infinity = like(base, INFINITY);
    return select_equal(base, like(base, -INFINITY), infinity, root);
  }
  if (!known || !is_a_few_products(*known)) return ir::power(base, exponent);
  const Value power = ir::power(base, std::abs(*known));
  return *known > 0 ? power : like(base, 1) / power;
}

}  // namespace

std::string_view Function::name() const {
  return kind == Kind::activate ? Activation::names[static_cast<int>(activation.kind)]
                                : facts[static_cast<int>(kind)].name;
}

std::vector<Function> Function::all() {
  std::vector<Function> all;
  for (size_t i = static_cast<size_t>(Kind::abs); i < facts.size(); ++i) all.push_back({static_cast<Kind>(i)});
  for (size_t i = 1; i < Activation::names.size(); ++i)
    all.push_back({Kind::activate, {static_cast<Activation::Kind>(i)}});
  return all;
}

int Function::operations() const { return facts[static_cast<int>(kind)].operations + activation.operations(); }

bool Function::needs_f64(std::optional<double> second) const {
  return kind == Kind::sin || kind == Kind::cos ||
         (kind == Kind::power && second != 0.5 && !is_a_few_products(second.value_or(0)));
}

Number Function::operator()(Number a, Number b, Number c) const {
  switch (kind) {
    case Kind::abs: return std::abs(a);
    case Kind::sqrt: return std::sqrt(a);
    case Kind::exp: return std::exp(a);
    case Kind::log: return std::log(a);
    case Kind::erf: return std::erf(a);
    case Kind::sin: return std::sin(a);
    case Kind::cos: return std::cos(a);
    case Kind::floor: return std::floor(a);
    case Kind::round: return std::nearbyint(a);
    case Kind::add: return a + b;
    case Kind::subtract: return a - b;
    case Kind::multiply: return a * b;
    case Kind::divide: return a / b;
    case Kind::min: return a < b || std::isnan(a) ? a : b;
    case Kind::max: return a > b || std::isnan(a) ? a : b;
    case Kind::power: return std::pow(a, b);
    case Kind::equal: return a == b ? 1 : 0;
    case Kind::less: return a < b ? 1 : 0;
    case Kind::where: return a != 0 ? b : c;
    case Kind::dequantize: return (a - c) * b;
    case Kind::quantize_u8:
    case Kind::quantize_s8: {
      const auto [least, most] = range_of(kind);
      const Number steps = std::nearbyint(static_cast<float>(a / b)) + c;
      return std::isnan(steps) ? least : std::clamp<Number>(steps, least, most);
    }
    case Kind::activate: return activated(activation, a);
    case Kind::copy: break;
  }
  return a;
}

Value Function::operator()(std::span<const Value> operands, std::optional<double> second) const {
  const Value a = operands[0], b = operands[operands.size() > 1 ? 1 : 0];
  const bool has_bound = second && !std::isnan(*second);
  const auto truth = [&](auto select) {
    const Value yes = like(a, 1), no = like(a, 0);
    return select(a, b, yes, no);
  };
  switch (kind) {
    case Kind::activate: return activation(a);
    case Kind::abs: return ir::abs(a) + 0.0;  // which turns -0 to 0
    case Kind::sqrt: return a.builder->compute(ir::Op::square_root, a);
    case Kind::exp: return ir::power(ir::exp(a * 0.5), 2);  // so that it reaches both ends of the type's range
    case Kind::log: return ir::log(a);
    case Kind::erf: return ir::erf(a);
    case Kind::sin: return ir::sin(a);
    case Kind::cos: return ir::cos(a);
    case Kind::floor: return ir::floor(a);
    case Kind::round: return a.builder->compute(ir::Op::round, a);
    case Kind::add: return a + b;
    case Kind::subtract: return a - b;
    case Kind::multiply: return a * b;
    case Kind::divide: return a / b;
    case Kind::min: return has_bound ? at_most(a, *second) : ir::minimum(a, b);
    case Kind::max: return has_bound ? at_least(a, *second) : ir::maximum(a, b);
    case Kind::power: return power_of(a, b, second);
    case Kind::equal: return truth(ir::select_equal);
    case Kind::less: return truth(ir::select_less);
    case Kind::where: return select_equal(a, like(a, 0), operands[2], b);
    case Kind::dequantize: return (a - operands[2]) * b;
    case Kind::quantize_u8:
    case Kind::quantize_s8: {
      const auto [least, most] = range_of(kind);
      const Value steps = a.builder->compute(ir::Op::round, a / b) + operands[2];
      return at_most(a.builder->compute(ir::Op::max, steps, like(a, least)), most);  // a NaN counts as the least
    }
    case Kind::copy: break;
  }
  return a;
}

}  // namespace cj::loops
