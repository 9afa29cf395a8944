#pragma once

#include <string>

namespace cj::fit {

/// One pass of a layer such as networks have, which takes from microseconds to milliseconds. Most are like those of
/// image models, and the rest have odd sizes, other numbers of axes, or unusual windows.
std::string random_layer(int seed);

}  // namespace cj::fit
