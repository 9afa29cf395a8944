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

/// The sine of x and so many times pi.
Value sine_after(Value x, double offset) {
  // The first two parts of pi have few digits, so that their products are exact without a fused multiply-add.
  constexpr std::array parts_of_pi{0x1.921fb4p1, 0x1.4442dp-23, 0x1.8469898cc517p-47};
  const Value turns = x.builder->compute(Op::round, multiply_add(x, std::numbers::inv_pi, like(x, offset)));
  const Value multiple = turns + -offset;
  for (const double part : parts_of_pi) x = multiply_add(multiple, -part, x);
  x = at_most(at_least(x, -2), 2);
  std::vector<double> taylor{1};
  for (int degree = 3; degree <= 21; degree += 2) taylor.insert(taylor.begin(), -taylor[0] / degree / (degree - 1));
  const Value sine = polynomial(x * x, taylor) * x, opposite = sine * -1, half = turns * 0.5;
  return select_equal(half, x.builder->compute(Op::round, half), sine, opposite);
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

Value minimum(Value a, Value b) { return select_equal(a, a, a.builder->compute(Op::min, a, b), a); }

Value floor(Value x) {
  const Value nearest = x.builder->compute(Op::round, x), below = nearest + -1;
  return select_less(x, nearest, below, nearest);
}

// Numbers near the ends of the range are first scaled away from them.
Value log(Value x) {
  constexpr double factor = 0x1p64, shift = 64 * std::numbers::ln2;
  const Value small = like(x, 1 / factor), large = like(x, factor), zero = like(x, 0), infinity = like(x, INFINITY);
  const auto by_size = [&](double if_small, double if_large, double otherwise) {
    const Value first = like(x, if_small), second = like(x, if_large), third = like(x, otherwise);
    return select_less(x, small, first, select_less(large, x, second, third));
  };
  Value result = logarithm(x * by_size(factor, 1 / factor, 1));
  result = result + by_size(-shift, shift, 0);
  result = select_equal(x, infinity, infinity, result);
  result = select_equal(x, zero, like(x, -INFINITY), result);
  return select_less(x, zero, like(x, NAN), result);
}

// Near 0 it takes the Taylor series, since the difference from 1/2 would cancel.
Value erf(Value x) {
  std::vector<double> series;
  double term = 2 * std::numbers::inv_sqrtpi;
  for (int n = 0; n < (is_single(x) ? 6 : 13); term /= -++n) series.insert(series.begin(), term / (2 * n + 1));
  const Value near = polynomial(x * x, series) * x, far = normal_cdf(x * std::numbers::sqrt2) * 2 + -1;
  const Value size = abs(x);
  return select_less(size, like(x, 0.5), near, far);
}

Value sin(Value x) { return sine_after(x, 0); }
Value cos(Value x) { return sine_after(x, 0.5); }

Value power(Value x, Value exponent) {
  const Value zero = like(x, 0), one = like(x, 1), size = abs(x);
  const Value root = exp(log(size) * exponent * 0.5), unless_one = root * root;
  const Value positive = select_equal(size, one, one, unless_one), opposite = positive * -1;
  const Value half = exponent * 0.5, whole = floor(exponent), inverse = one / x;
  const Value of_whole = select_equal(half, floor(half), positive, opposite);
  // Only 0 and infinity equal their doubles, and only they have fractional powers when they are negative.
  const Value twice = size * 2, of_fraction = select_equal(size, twice, positive, like(x, NAN));
  const Value negative = select_equal(exponent, whole, of_whole, of_fraction), sign = select_equal(x, zero, inverse, x);
  return select_equal(exponent, zero, one, select_less(sign, zero, negative, positive));
}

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
