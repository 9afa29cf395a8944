// Runs the operator that docs/architecture.md writes, which the test puts in example.h.
#include "example.h"
#include "runtime/jit/specializer.h"

int main() {
  const auto problem = cj::companions::scale(cj::split_words("input=1x1x3 factor=2.5"));
  std::array<float, 3> x{2, 4, 6}, y{};
  const std::array<void*, 3> arguments{x.data(), y.data()};
  cj::specialize(*problem, cj::parse_options(""))->execute(cj::ir::Phase::run, arguments.data());
  return y == std::array<float, 3>{5, 10, 15} && problem->canonical() == "scale input=1x1x3 factor=2.5" ? 0 : 1;
}
