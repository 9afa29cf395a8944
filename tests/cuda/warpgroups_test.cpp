// The products of sm_90a, and the bulk copies that feed them.
#include "tests/templates/gpu_problem.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

class GpuWarpgroups : public ::testing::Test {
 protected:
  void SetUp() override {
    if (parse_options("backend=cuda").isa != "sm_90a") GTEST_SKIP() << "this GPU has none";
  }

  static std::string tiles(int rows, int columns, int depth, const std::string& rest) {
    return fmt::format("gemm:matrix=2,rows={0},columns={1},depth={2},warp_rows=16,warp_columns={1},{3}", rows, columns,
                       depth, rest);
  }
};

class MappedProblems : public GpuWarpgroups, public ::testing::WithParamInterface<int> {};

TEST_P(MappedProblems, MatchTheReference) {
  int checked = 0;
  for (int seed = GetParam(); checked < cases(2, 20) && seed < 1000 && !HasFailure(); seed += 7) {
    Checker checker(random_mapped_problem(seed), "backend=cuda");
    std::vector<Candidate> candidates = checker.candidates();
    std::erase_if(candidates, [](const Candidate& one) { return !kind_of(one.schedule).ends_with("in bulk"); });
    if (candidates.empty()) continue;
    const std::string schedule = Random(seed).among(candidates).schedule;
    for (int side = 0; side < 2; ++side) checker.check(schedule);
    ++checked;
  }
  EXPECT_EQ(checked, cases(2, 20));
}

INSTANTIATE_TEST_SUITE_P(GpuWarpgroups, MappedProblems, ::testing::Range(0, 7));

TEST_F(GpuWarpgroups, TheLargestTilesAndTheLongestRings) {
  const std::string layer = "conv input=2x136x12x12 filters=200 kernel=3 pad=1 layout=nhwc type=f16 pass=";
  for (const auto& [pass, schedule] : {std::pair{"forward", tiles(256, 128, 64, "parts=2,ahead=2")},
                                       {"backward_data", tiles(64, 64, 64, "parts=1,ahead=6")},
                                       {"backward_filter", tiles(128, 256, 64, "parts=2")}}) {
    Checker checker(SharedKeys(channels_last_filters).parse(layer + pass)->canonical(), "backend=cuda");
    for (int side = 0; side < 2; ++side) checker.check(schedule);
  }
}

TEST_F(GpuWarpgroups, RoundToTheNearestTf32) {
  const measure::Array x{1, 1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1.1p-11, -0x1.ffcp127, INFINITY};
  const std::string options = "backend=cuda schedule=" + tiles(64, 64, 32, "parts=1,packed=1,staged=1");
  const char* const problem = "conv input=1x4x6 filters=1 kernel=1 math=tf32";
  measure::Array padded = x;
  padded.resize(24);
  EXPECT_THAT(run_on(problem, {{"x", padded}, {"w", {1, 0, 0, 0}}}, options)["y"],
              ::testing::ElementsAre(1, 1, 1 + 0x1p-9, 1 + 0x1p-10, x[4], INFINITY));
  EXPECT_TRUE(std::isnan(run_on(problem, {{"x", padded}, {"w", {1, NAN, 0, 0}}}, options)["y"][0]));
}

// So the limits on the length of a sum hold for both.
TEST_F(GpuWarpgroups, AddAsWarpsDo) {
  const char* const problem = "conv input=1x4096x64 filters=64 kernel=1 layout=nhwc type=f16";
  const measure::Arrays tensors = measure::random_tensors(*parse_problem(problem), 1);
  const measure::Arrays inputs{{"x", tensors.at("x")}, {"w", tensors.at("w")}};
  const std::string warps = "gemm:matrix=1,rows=64,columns=64,depth=64,warp_rows=32,warp_columns=32,parts=1";
  EXPECT_EQ(run_on(problem, inputs, "backend=cuda schedule=" + tiles(64, 64, 64, "parts=1"))["y"],
            run_on(problem, inputs, "backend=cuda schedule=" + warps)["y"]);
}

}  // namespace
}  // namespace cj::test
