#include "compiler/ir/math.h"

#include <cfloat>
#include <cmath>
#include <numbers>

namespace cj::ir {
namespace {

bool is_single(Value x) { return x.type.scalar == Scalar::f32; }

/// The highest degree comes first.
Value polynomial(Value x, std::span<const double> coefficients) {
  Value sum = like(x, coefficients.front());
  for (const double coefficient : coefficients.subspan(1)) sum = multiply_add(sum, x, like(x, coefficient));
  return sum;
}

/// e^x = scale * (1 + excess)
struct Exponential {
  Value scale, excess;
};

Exponential split_exponential(Value x) {
  // The bounds are one step past the normal exponents, where the scale becomes 0 or infinity.
  const double largest = is_single(x) ? 128 : 1024;
  x = at_most(at_least(x, (1 - largest) * std::numbers::ln2), largest * std::numbers::ln2);
  const Value exponent = x.builder->compute(Op::round, x * std::numbers::log2e);

  const double ln2_high = is_single(x) ? static_cast<float>(std::numbers::ln2) : std::numbers::ln2;
  const double ln2_low = is_single(x) ? std::numbers::ln2 - ln2_high : 2.3190468138462996e-17;
  const Value rest = multiply_add(exponent, -ln2_low, multiply_add(exponent, -ln2_high, x));

  std::vector<double> taylor{1};
  for (int degree = 2; degree <= (is_single(x) ? 7 : 13); ++degree) taylor.insert(taylor.begin(), taylor[0] / degree);
  const Value excess = polynomial(rest, taylor) * rest;
  return {x.builder->compute(Op::power_of_two, exponent), excess};
}

/// Of a positive number, by the series of atanh.
Value logarithm(Value x) {
  const double least = is_single(x) ? FLT_MIN : DBL_MIN;
  x = at_most(at_least(x, least), 1 / least);
  const Value exponent = x.builder->compute(Op::exponent, x * std::numbers::sqrt2);
  const Value near_one = x * x.builder->compute(Op::power_of_two, exponent * -1);
  const Value z = (near_one + -1) / (near_one + 1);
  std::vector<double> series;
  for (int degree = is_single(x) ? 9 : 21; degree > 0; degree -= 2) series.push_back(2.0 / degree);
  return multiply_add(exponent, std::numbers::ln2, polynomial(z * z, series) * z);
}

// Chebyshev fits of exp(z^2) * erfc(z) / (2 * t) in 2 * t - 1, where t = 3 / (3 + z) and z >= 0.
constexpr std::array erfc_single{3.59739409e-05, -5.62720974e-05, -0.000497410757, -0.000230340363, 0.00446834663,
                                 0.0199310178,   0.0517448959,    0.0983701979,    0.147232402,     0.179001175};
constexpr std::array erfc_double{
    7.05482709355222e-10,   -5.900294529724121e-10,  -6.764990662295558e-09,  8.319775260190397e-09,
    3.6607442259146064e-08, -6.861226429435068e-08,  -1.6449797989703867e-07, 4.612963016823613e-07,
    7.904512423076319e-07,  -2.9119352184485337e-06, -5.065980927101781e-06,  1.7926965615145078e-05,
    4.6129558740434045e-05, -9.138495832675663e-05,  -0.000505676989826652,   -0.0002020694367640992,
    0.004471205770078519,   0.019921293547815466,    0.051744543650111254,    0.09837139285068523,
    0.1472324088616472,     0.17900115118138996};

}  // namespace

Value exp(Value x) {
  const auto [scale, excess] = split_exponential(x);
  return scale * (excess + 1);
}

Value maximum(Value a, Value b) { return select_equal(a, a, a.builder->compute(Op::max, a, b), a); }

Value power(Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 0.5) return x.builder->compute(Op::square_root, x);
  if (exponent == 0.75) {
    const Value root = power(x, 0.5);
    return root * power(root, 0.5);
  }
  if (exponent <= 16 && std::fmod(exponent, 1) == 0) {
    const Value half = power(x * x, std::floor(exponent / 2));
    return std::fmod(exponent, 2) == 0 ? half : half * x;
  }
  const Value result = exp(logarithm(x) * exponent);
  const Value unless_zero = select_less(like(x, 0), x, result, x);
  return select_less(x, like(x, INFINITY), unless_zero, x);
}

Value tanh(Value x) {
  constexpr double saturated = 20;
  const auto [scale, excess] = split_exponential(at_most(at_least(x, -saturated), saturated) * 2);
  const Value exp_minus_one = multiply_add(scale, excess, scale + -1);  // without cancellation near 0
  return exp_minus_one / (exp_minus_one + 2);
}

Value normal_cdf(Value x) {
  const Value gaussian = exp(x * x * -0.5);
  const Value denominator = abs(x) + 3 * std::numbers::sqrt2;
  const Value t = like(x, 3 * std::numbers::sqrt2) / denominator;
  const std::span<const double> fit = is_single(x) ? std::span<const double>(erfc_single) : erfc_double;
  const Value tail = polynomial(t + t + -1, fit) * t * gaussian;
  const Value complement = like(x, 1) - tail;
  return select_less(x, like(x, 0), tail, complement);
}

}  // namespace cj::ir
