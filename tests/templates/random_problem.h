#pragma once

#include "templates/operator/problem.h"
#include "tests/support.h"

namespace cj::test {

enum class Family { forward, backward_data, backward_filter, transposed, pooling, reorder, companions, sparse };
/// Those that every back end has.
inline const std::vector<Family> families{Family::forward,    Family::backward_data, Family::backward_filter,
                                          Family::transposed, Family::pooling,       Family::reorder,
                                          Family::companions};
std::string name_of(Family family);

/// The operator, its input and its window, which may turn out too large for the input.
std::string random_geometry(Random& random, Family family);
/// A valid problem of at most about `products` multiplications.
std::string random_problem(Family family, int seed, double products);
/// The same with an 8-bit type.
std::string random_integer_problem(int seed, double products);
/// Null if the window is too large for the input.
std::unique_ptr<const Problem> parse_if_it_fits(const std::string& text);

/// The schedule with other numbers in some of its knobs.
std::string mutated(Random& random, const std::string& schedule);

}  // namespace cj::test
