// Functions written once on the builder, so that every back end has them. A NaN passes through each.
#pragma once

#include "compiler/ir/builder.h"

namespace cj::ir {

Value exp(Value x);
Value tanh(Value x);
inline Value abs(Value x) { return x.builder->compute(Op::max, x * -1, x); }
/// The larger of the two, or a NaN if either is one.
Value maximum(Value a, Value b);
/// For x >= 0 and exponent > 0. A subnormal x may count as the least normal number.
Value power(Value x, double exponent);
/// The standard normal distribution function, with a small relative error in both tails.
Value normal_cdf(Value x);

}  // namespace cj::ir
