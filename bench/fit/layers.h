#pragma once

#include <string>

namespace cj::fit {

/// One pass of a layer such as networks have, which takes from microseconds to milliseconds. Most are like those of
/// image models, and the rest have odd sizes, other numbers of axes, or unusual windows. `size` multiplies the
/// most work and memory that it may have.
std::string random_layer(int seed, double size = 1);

}  // namespace cj::fit
