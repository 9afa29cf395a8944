// A map from one byte to another has only 256 results. Each task works those out, and then looks them up.
#pragma once

#include "templates/operator/sweep.h"

namespace cj::loops {

/// Whether a table suits these tensors of bytes, and repays the making.
bool suits_table(const Target& target, const Layout& x, const Layout& y);
/// `function` gives the result for real numbers that are elements of x.
void map_by_table(const Sweep& sweep, const Tensor& x, const Tensor& y, const std::function<Value(Value)>& function);

}  // namespace cj::loops
