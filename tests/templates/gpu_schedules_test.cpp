// GPU schedules in the interpreter, which needs no toolkit and verifies each program.
#include "templates/operators.h"
#include "tests/templates/gpu_problem.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

TEST(Interpreted, GpuSchedulesMatchTheReference) {
  for (int seed = 0; seed < cases(120, 900) && !HasFailure(); ++seed) {
    Checker checker(random_gpu_problem(families[seed % families.size()], seed, 2e4),
                    seed % 7 == 0 ? "backend=interpreter isa=sm_75" : "backend=interpreter isa=sm_90");
    if (seed / 6 % 2 == 0) checker.roughen();
    std::set<std::string> seen;
    for (const Candidate& candidate : checker.candidates()) {
      if (seen.insert(kind_of(candidate.schedule)).second) checker.check(candidate.schedule);
    }
  }
}

TEST(Interpreted, AnyGpuNumbersAreRightOrRefused) {
  int accepted = 0;
  const int count = cases(60, 600);
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    Random random(seed);
    Checker checker(random_gpu_problem(families[seed % families.size()], -1 - seed, 2e4),
                    "backend=interpreter isa=sm_90");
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
    const std::string options = "backend=interpreter isa=sm_90";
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

TEST(GpuChoices, LargeLayersAndStridesKeepTheMatrixProduct) {
  for (const char* problem : {"conv input=32x1024x64x64 filters=1024 kernel=3 pad=1 layout=nhwc type=f16",
                              "conv input=256x1024x28x28 filters=1024 kernel=3 pad=1 layout=nhwc",
                              "conv input=256x512x56x56 filters=512 kernel=3 pad=1 type=f16 pass=backward_filter",
                              "conv_transpose input=8x256x32x32 filters=256 kernel=16 stride=16 layout=nhwc"}) {
    EXPECT_THAT(default_schedule(*parse_problem(problem), parse_options_offline("backend=cuda")),
                ::testing::StartsWith("gemm"))
        << problem;
  }
}

TEST(Interpreted, HalfTypesMatchTheReference) {
  for (int seed = 0; seed < cases(120, 900) && !HasFailure(); ++seed) {
    const std::string problem = random_problem(families[seed % families.size()], seed, 1e5);
    Checker(with_keys(problem, seed / 6 % 2 == 0 ? "type=f16" : "type=bf16"), "backend=interpreter threads=2")
        .check_all();
  }
}

TEST(Interpreted, HalfTypesAccumulateInSinglePrecision) {
  for (const std::string type : {"f16", "bf16"}) {
    EXPECT_EQ(run_on("avgpool input=1x1x4096 output=1 divisor=1 type=" + type, {{"x", measure::Array(4096, 1)}},
                     "backend=interpreter")["y"],
              measure::Array{4096});
  }
  EXPECT_THAT(error_of([] { run_on("reorder input=1x1x1 type=f16", {}, "fallback=0"); }, Fault::unsupported),
              HasSubstr("use backend=cuda"));
}

TEST(Interpreted, HalfTypesRoundToTheNearestEven) {
  const auto half = [](double number) { return measure::rounded_to(ir::Scalar::f16, number); };
  EXPECT_EQ(half(2049), 2048);
  EXPECT_EQ(half(-2051), -2052);
  EXPECT_EQ(half(65519), 65504);
  EXPECT_EQ(half(65520), INFINITY);
  EXPECT_EQ(half(0x1.1p-25), 0x1p-24);
  EXPECT_EQ(half(0x1p-25), 0);
  EXPECT_TRUE(std::isnan(half(NAN)));
  EXPECT_EQ(measure::rounded_to(ir::Scalar::bf16, 259), 260);
  EXPECT_EQ(measure::rounded_to(ir::Scalar::bf16, 0x1.02p127), 0x1.02p127);
}

}  // namespace
}  // namespace cj::test
