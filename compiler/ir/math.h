// Functions written once on the builder, so that every back end has them. A NaN passes through each.
#pragma once

#include "compiler/ir/builder.h"

namespace cj::ir {

Value exp(Value x);
Value tanh(Value x);
inline Value abs(Value x) { return x.builder->compute(Op::max, x * -1, x); }
/// The larger of the two, or a NaN if either is one.
Value maximum(Value a, Value b);
Value minimum(Value a, Value b);
Value floor(Value x);
Value log(Value x);
Value erf(Value x);
// For values of f64. They lose accuracy beyond 2^30.
Value sin(Value x);
Value cos(Value x);
/// With the signs and special cases of C's `pow`.
Value power(Value x, Value exponent);
/// For x >= 0 and exponent > 0. A subnormal x may count as the least normal number.
Value power(Value x, double exponent);
/// The standard normal distribution function, with a small relative error in both tails.
Value normal_cdf(Value x);

}  // namespace cj::ir
