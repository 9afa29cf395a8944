#pragma once

#include "tests/support.h"

namespace cj::test {

/// A valid forward convolution of at most about `products` multiplications.
std::string random_convolution(int seed, double products);

}  // namespace cj::test
