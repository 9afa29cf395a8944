// No realistic layer gets a plan that does far more work, or takes far more scratch, than the layer needs.
#include "bench/fit/layers.h"
#include "templates/conv/problem.h"
#include "templates/operators.h"
#include "tests/support.h"

namespace cj::test {
namespace {

void expect_no_cliff(const std::string& text, const Target& target, double most_slowdown) {
  const std::unique_ptr<const Problem> problem = parse_problem(text);
  double bytes = 0;
  for (const Argument& argument : problem->arguments())
    bytes += argument.is_tensor() ? real(static_cast<int64_t>(argument.bytes())) : 0;
  // Two multiply-adds of whole vectors in a cycle, and a few bytes from afar.
  const auto* const convolution = dynamic_cast<const conv::ConvolutionProblem*>(problem.get());
  const double operations = problem->operations() * (convolution ? convolution->conv.density() : 4);
  const double needed =
      operations * ir::bytes_of(ir::arithmetic_of(problem->scalar())) / (4 * target.vector_bytes) + bytes / 4;
  const Candidate plan = problem->candidates(target, 1).front();
  EXPECT_LT(plan.cycles / needed, most_slowdown) << text << "  " << plan.schedule;

  const Target many = target.with_threads(64);
  const std::string schedule = problem->candidates(many, 1).front().schedule;
  const int64_t scratch =
      ir::argument_bytes(problem->build(schedule, many), static_cast<int>(problem->arguments().size()) - 1);
  EXPECT_LT(real(scratch) / (bytes + 64 * real(target.l2_bytes)), 4) << text << "  " << schedule;
}

TEST(Cliffs, TheKnownKindsAreGone) {
  for (const char* layer :
       {"input=3x1x50x200 filters=80 kernel=5x200", "input=8x6x40x300 filters=12 groups=6 kernel=40x1",
        "input=20x1x32x32 filters=50 kernel=32", "input=1x500x30x30 filters=200 kernel=3 dilation=33 pad=33",
        "input=1x200x40x50 filters=100 kernel=3 dilation=22 pad=22",
        "input=2x3x160x160 filters=300 kernel=40 stride=40", "input=1x12x200x200 filters=12 kernel=80 stride=40",
        "input=1x1x30000 filters=300 kernel=400 stride=160",
        "input=8x3x150x150 filters=8 kernel=125 stride=25 pad=62"}) {
    for (const char* pass : {"forward", "backward_data", "backward_filter"}) {
      for (const char* layout : {"nchw", "nhwc"})
        expect_no_cliff(fmt::format("conv {} pass={} layout={}", layer, pass, layout), avx2_target(), 8);
    }
  }
}

TEST(Cliffs, ASmallLayerTakesFewThreadsAndNoScratchForTheOthers) {
  for (const char* text : {"conv input=1x16x8x8 filters=16 kernel=3 pad=1",
                           "conv input=1x32x14x14 filters=32 kernel=1 pass=backward_filter bias=1",
                           "conv input=1x3x32x32 filters=8 kernel=8 stride=8 pass=backward_data",
                           "maxpool input=1x32x14x14 kernel=2", "prelu input=1x32x14x14"}) {
    const std::unique_ptr<const Problem> problem = parse_problem(text);
    const auto program = [&](int64_t threads) {
      const Target target = avx2_target().with_threads(threads);
      return problem->build(problem->candidates(target, 1).front().schedule, target);
    };
    const int scratch = static_cast<int>(problem->arguments().size()) - 1;
    EXPECT_EQ(ir::argument_bytes(program(1024), scratch), ir::argument_bytes(program(16), scratch)) << text;
    for (const ir::Program many = program(64); const ir::Stage& stage : many.stages) EXPECT_LE(stage.tasks, 8) << text;
  }
}

TEST(Cliffs, RandomLayersHaveNone) {
  // A layer with one channel in each group may fill only one lane of eight.
  for (int seed = 0; seed < cases(400, 4000); ++seed) expect_no_cliff(fit::random_layer(-1 - seed), avx2_target(), 16);
}

}  // namespace
}  // namespace cj::test
