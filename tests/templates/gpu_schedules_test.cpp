// GPU schedules in the interpreter, which needs no toolkit and verifies each program.
#include "templates/operators.h"
#include "tests/templates/gpu_problem.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

TEST(Interpreted, GpuSchedulesMatchTheReference) {
  for (int seed = 0; seed < cases(120, 900) && !HasFailure(); ++seed) {
    Checker checker(random_gpu_problem(families[seed % families.size()], seed, 2e4),
                    seed % 7 == 0 ? "backend=interpreter isa=sm_75" : "backend=interpreter isa=sm_90a");
    if (seed / 6 % 2 == 0) checker.roughen();
    check_each_kind(checker);
  }
}

TEST(Interpreted, GpuSchedulesAreExactOnIntegers) {
  for (int seed = 0; seed < cases(60, 600) && !HasFailure(); ++seed) {
    Checker checker(random_integer_problem(seed, 2e4),
                    seed % 7 == 0 ? "backend=interpreter isa=sm_75" : "backend=interpreter isa=sm_90a");
    if (seed % 3 == 0) checker.saturate();
    check_each_kind(checker);
  }
}

TEST(Interpreted, OnAGpuWindowsMayCancelBeyondTheRangeOfTheirType) {
  const char* const options =
      "backend=interpreter isa=sm_90a "
      "schedule=col2im/gemm:matrix=1,rows=32,columns=32,depth=16,warp_rows=32,warp_columns=32,parts=1";
  EXPECT_THAT(run_on("conv_transpose input=1x1x2 filters=1 kernel=2 pad=1 type=f16",
                     {{"x", {1024, 1024}}, {"w", {-127, 128}}}, options)["y"],
              ::testing::ElementsAre(1024));
}

TEST(Interpreted, ProloguesComeBeforeThePadding) {
  for (int seed = 0; seed < cases(40, 400) && !HasFailure(); ++seed) {
    const std::string problem = random_prologue_problem(seed, 2e4);
    for (const char* options : {"backend=interpreter isa=sm_90a", "threads=2"}) {
      Checker checker(problem, options);
      check_each_kind(checker);
    }
  }
}

TEST(Interpreted, OnAGpuTheAveragesPaddingIsTheZeroPoint) {
  Checker checker("avgpool input=1x3x4x7 kernel=5 stride=2 pad=2 type=u8 layout=nhwc divisor=padded x.zero=26",
                  "backend=interpreter isa=sm_90a");
  checker.check("patches:lanes=1,lines=1,tile=1,team=1");
}

TEST(Interpreted, AnyGpuNumbersAreRightOrRefused) {
  int accepted = 0;
  const int count = cases(60, 600);
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    Random random(seed);
    Checker checker(random_gpu_problem(families[seed % families.size()], -1 - seed, 2e4),
                    "backend=interpreter isa=sm_90a");
    const std::vector<Candidate> candidates = checker.candidates();
    for (int i = 0; i < 8 && !HasFailure(); ++i) {
      const std::string schedule = mutated(random, random.among(candidates).schedule);
      if (!checker.accepts(schedule)) continue;
      checker.check(schedule);
      ++accepted;
    }
  }
  EXPECT_GT(accepted, count);
}

TEST(Interpreted, PhasesOfTheStrideShareLaunches) {
  const auto stages = [](const std::string& schedule) {
    const std::string text = "conv input=2x32x13x13 filters=32 kernel=3 stride=2 pad=1 layout=nhwc pass=backward_data";
    const std::string options = "backend=interpreter isa=sm_90a";
    Checker(text, options).check(schedule);
    std::string names;
    for (const ir::Stage& stage : parse_problem(text)->build(schedule, parse_options(options).target).stages)
      names += stage.name + ' ';
    return names;
  };
  const std::string tiles = "gemm:matrix=0,rows=64,columns=32,depth=8,warp_rows=32,warp_columns=32,";
  EXPECT_EQ(stages(tiles + "parts=2,packed=1"), "pack gemm add_parts ");
  EXPECT_EQ(
      stages(fmt::format("{0}parts=1,packed=0/{0}parts=2,packed=0/{0}parts=1,packed=1/{0}parts=2,packed=1", tiles)),
      "pack gemm add_parts ");
}

TEST(GpuChoices, LargeLayersAndStridesKeepTheirTilesInSharedMemory) {
  for (const char* problem : {"conv input=32x1024x64x64 filters=1024 kernel=3 pad=1 layout=nhwc type=f16",
                              "conv input=256x1024x28x28 filters=1024 kernel=3 pad=1 layout=nhwc",
                              "conv input=256x512x56x56 filters=512 kernel=3 pad=1 type=f16 pass=backward_filter",
                              "conv_transpose input=8x256x32x32 filters=256 kernel=16 stride=16 layout=nhwc"}) {
    const ir::Program program = plan_for(*parse_problem(problem), parse_options_offline("backend=cuda")).program;
    EXPECT_GE(ir::argument_bytes(program, ir::shared_memory), 4096) << problem;
  }
}

}  // namespace
}  // namespace cj::test
