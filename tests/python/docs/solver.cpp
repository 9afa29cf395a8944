// Runs the solver that docs/plans.md writes, which the test puts in example.h.
#include "compiler/passes/passes.h"
#include "example.h"
#include "runtime/jit/backends.h"
#include "templates/conv/problem.h"

int main() {
  using namespace cj;
  const conv::ConvolutionProblem problem(split_words("input=2x1x3 filters=1 kernel=2"), false);
  const Options options = parse_options("threads=1");
  Builder builder(3);
  const Operands operands(builder, problem.arguments(), 0);
  const conv::Plan plan = conv::image_by_image(problem.conv, options.target, {}).front();
  plan.write({builder, operands["x"].base, operands["w"].base, operands["y"].base, {}, 3});
  const ir::Program program = passes::lower(std::move(builder).finish());

  std::array<float, 6> x{1, 2, 3, 4, 5, 6};
  std::array<float, 2> w{1, 10};
  std::array<float, 4> y{};
  alignas(64) std::array<char, 1 << 16> scratch{};
  const std::array<void*, 4> arguments{x.data(), w.data(), y.data(), scratch.data()};
  const auto code = cpu_executable(program, options, "");
  for (size_t stage = 0; stage < program.stages.size(); ++stage) code->run_task(stage, arguments.data(), 0);
  return y == std::array<float, 4>{21, 32, 54, 65} && plan.parts.at(0).repeats == 2 ? 0 : 1;
}
