// Functions written once on the builder, so that every back end has them. A NaN passes through each.
#pragma once

#include "compiler/ir/builder.h"

namespace cj::ir {

Value exp(Value x);
Value tanh(Value x);
/// The standard normal distribution function, with a small relative error in both tails.
Value normal_cdf(Value x);

}  // namespace cj::ir
