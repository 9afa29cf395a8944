// GPU schedules in the interpreter, which needs no toolkit and verifies each program.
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

TEST(Interpreted, HalfTypesMatchTheReference) {
  for (int seed = 0; seed < cases(120, 900) && !HasFailure(); ++seed) {
    const std::string problem = random_problem(families[seed % families.size()], seed, 1e5);
    Checker(cli::with_keys(problem, seed / 6 % 2 == 0 ? "type=f16" : "type=bf16"), "backend=interpreter threads=2")
        .check_all();
  }
}

TEST(Interpreted, HalfTypesAccumulateInSinglePrecision) {
  for (const std::string type : {"f16", "bf16"}) {
    EXPECT_EQ(run_on("avgpool input=1x1x4096 output=1 divisor=1 type=" + type, {{"x", cli::Array(4096, 1)}},
                     "backend=interpreter")["y"],
              cli::Array{4096});
  }
  EXPECT_THAT(error_of([] { run_on("reorder input=1x1x1 type=f16", {}); }, Fault::unsupported),
              HasSubstr("use backend=cuda"));
}

TEST(Interpreted, HalfTypesRoundToTheNearestEven) {
  const auto half = [](double number) { return cli::rounded_to(ir::Scalar::f16, number); };
  EXPECT_EQ(half(2049), 2048);
  EXPECT_EQ(half(-2051), -2052);
  EXPECT_EQ(half(65519), 65504);
  EXPECT_EQ(half(65520), INFINITY);
  EXPECT_EQ(half(0x1.1p-25), 0x1p-24);
  EXPECT_EQ(half(0x1p-25), 0);
  EXPECT_TRUE(std::isnan(half(NAN)));
  EXPECT_EQ(cli::rounded_to(ir::Scalar::bf16, 259), 260);
  EXPECT_EQ(cli::rounded_to(ir::Scalar::bf16, 0x1.02p127), 0x1.02p127);
}

}  // namespace
}  // namespace cj::test
