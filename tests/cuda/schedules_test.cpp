// Every kind of GPU schedule through NVRTC and the driver, on aligned and misaligned tensors in turn.
#include "templates/operators.h"
#include "tests/simulator/client.h"
#include "tests/templates/gpu_problem.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

class GpuSchedules : public ::testing::TestWithParam<Family> {};

// A compile takes most of a second, so each kind gets a few cases of each type.
TEST_P(GpuSchedules, EveryKindMatchesTheReference) {
  std::map<std::pair<std::string, int>, int> checks;
  std::set<std::string> kinds;
  const int wanted = cases(1, 6) * (GetParam() == Family::pooling || GetParam() == Family::companions ? 4 : 1);
  for (int seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    const std::string problem = random_gpu_problem(GetParam(), seed, 2e6);
    std::optional<Checker> checker;
    const std::string options = seed % 7 == 3 ? "backend=cuda isa=sm_75" : "backend=cuda";
    std::vector<Candidate> candidates = parse_problem(problem)->candidates(parse_options(options).target, 100000);
    std::ranges::rotate(candidates, candidates.begin() + seed % std::ssize(candidates));
    for (std::set<std::string> seen; const Candidate& candidate : candidates) {
      const std::string kind = kind_of(candidate.schedule);
      const bool is_brief = std::ranges::count(candidate.schedule, '/') < 4;
      if (!is_brief || !gpu_kinds(GetParam()).contains(kind) || !seen.insert(kind).second ||
          checks[{kind, seed % 5}]++ >= wanted)
        continue;
      if (!checker) {
        checker.emplace(problem, options);
        if (seed % 2 == 0) checker->roughen();
      }
      checker->check(candidate.schedule);
      checker->check(candidate.schedule);
      kinds.insert(kind);
    }
  }
  EXPECT_EQ(kinds, gpu_kinds(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Cuda, GpuSchedules, ::testing::ValuesIn(families),
                         [](const auto& test) { return name_of(test.param); });

// Random shapes seldom allow whole vectors, or more than 48 KiB of shared memory.
TEST(GpuLayers, MatchTheReference) {
  int number = 0;
  for (const char* type : {"type=f32", "type=f16", "type=f32 math=tf32", "type=bf16", "type=f64"}) {
    for (const char* layer :
         {"conv input=2x64x12x12 filters=160 kernel=3 pad=1", "conv input=2x128x12x12 filters=128 kernel=1",
          "conv input=2x32x12x12 filters=32 kernel=3 pad=1 stride=2 groups=32"}) {
      for (const char* keys : {"layout=nhwc", "layout=nchw"}) {
        for (const char* pass : {"bias=1 act=relu", "pass=backward_data", "pass=backward_filter bias=1"}) {
          if (++number % cases(11, 1) != 0) continue;
          Checker checker(fmt::format("{} {} {} {}", layer, type, keys, pass), "backend=cuda");
          const std::vector<Candidate> candidates = checker.candidates();
          for (const size_t place : {size_t{0}, size_t{0}, candidates.size() * 3 / 4})
            checker.check(candidates[place].schedule);
        }
      }
    }
  }
  Checker("conv input=1x64x12x12 filters=128 kernel=3 pad=1 layout=nhwc type=f16", "backend=cuda")
      .check("gemm:matrix=1,rows=128,columns=128,depth=64,warp_rows=32,warp_columns=64,parts=1,packed=1");
}

TEST(GpuLayers, TheLargestTilesAndTheDeepestPipelines) {
  for (int ahead = 0; const char* type : {"type=f16", "math=tf32", "type=u8 x.zero=3", "type=bf16"}) {
    Checker checker(fmt::format("conv input=1x64x13x13 filters=144 kernel=3 pad=1 layout=nhwc {}", type),
                    "backend=cuda");
    checker.check(
        fmt::format("gemm:matrix=1,rows=128,columns=128,warp_rows=64,warp_columns=64,packed=1,"
                    "depth={0},parts={1},ahead={1},staged={2:d}",
                    ahead == 1 ? 16 : 32, 1 + ahead % 3, ahead == 2));
    ++ahead;
  }
}

TEST(GpuLayers, FirstLayersStageTheirInput) {
  for (const char* keys : {"type=f16 layout=nhwc", "math=tf32", "type=s8 x.zero=-5 y.layout=nhwc"}) {
    Checker checker(fmt::format("conv input=2x3x20x21 filters=32 kernel=7 stride=2 pad=3 {}", keys), "backend=cuda");
    checker.check(
        "gemm:matrix=1,rows=64,columns=32,depth=32,warp_rows=32,warp_columns=32,parts=1,ahead=1,packed=1,staged=1");
  }
}

TEST(GpuLayers, FewChannelsAddUpWindows) {
  for (const char* layer :
       {"conv input=2x3x20x21 filters=32 kernel=7 stride=2 pad=3 pass=backward_data type=f16 layout=nhwc",
        "conv_transpose input=1x24x9x9 filters=6 groups=2 kernel=3 stride=2 dilation=3 bias=1 act=relu"}) {
    Checker(layer, "backend=cuda")
        .check(fmt::format("col2im/gemm:matrix={},rows=64,columns=64,depth=16,warp_rows=32,warp_columns=32,parts=1",
                           std::strstr(layer, "f16") ? 1 : 0));
  }
}

TEST(GpuLayers, ApplyAPrologueAsTheyRead) {
  for (int seed = 0; seed < cases(4, 60) && !HasFailure(); ++seed) {
    Checker checker(random_prologue_problem(seed, 3e5), "backend=cuda");
    check_each_kind(checker);
  }
}

TEST(GpuLayers, IntegersAreExact) {
  for (int seed = 0; seed < cases(6, 100) && !HasFailure(); ++seed) {
    Checker checker(random_integer_problem(seed, 3e5), seed % 7 == 3 ? "backend=cuda isa=sm_75" : "backend=cuda");
    if (seed % 3 == 0) checker.saturate();
    check_each_kind(checker, 4);
  }
}

TEST(GpuLayers, TheRoundingToTf32KeepsWhatItCanHold) {
  const measure::Array x{1, -2047, 0x1.ffcp127, INFINITY};
  for (const char* packed : {"0", "1"}) {
    const std::string options =
        std::string(
            "backend=cuda "
            "schedule=gemm:matrix=1,rows=32,columns=32,depth=8,warp_rows=32,warp_columns=32,parts=1,packed=") +
        packed;
    EXPECT_EQ(run_on("conv input=1x1x4 filters=1 kernel=1 math=tf32", {{"x", x}, {"w", {1}}}, options)["y"], x);
    EXPECT_TRUE(std::isnan(
        run_on("conv input=1x1x1 filters=1 kernel=1 math=tf32", {{"x", {1}}, {"w", {NAN}}}, options)["y"][0]));
  }
}

TEST(GpuLayers, PhasesThatShareTheirCode) {
  for (const char* keys : {"kernel=4 stride=4 layout=nhwc w.constant=1", "kernel=6 stride=4 pad=1 bias=1 residual=1"}) {
    Checker checker(fmt::format("conv_transpose input=2x32x5x5 filters=32 {}", keys), "backend=cuda");
    checker.check("gemm:matrix=0,rows=64,columns=32,depth=8,warp_rows=32,warp_columns=32,parts=2,packed=1");
  }
}

TEST(GpuLayers, UseMemoryAndIssueSlotsWell) {
  if (std::getenv("CONVJIT_TEST_GPU")) GTEST_SKIP() << "it needs the simulator's counters";
  const auto counters_of = [](const char* problem) {
    Checker checker(problem, "backend=cuda");
    const std::string schedule = checker.candidates().front().schedule;
    checker.check(schedule);  // misaligned
    simulator::take_counters();
    checker.check(schedule);
    return simulator::take_counters();
  };
  for (const char* problem : {"maxpool input=1x64x56x56 kernel=3 stride=2 pad=1 layout=nhwc",
                              "conv input=8x576x14x14 filters=576 groups=576 kernel=3 stride=2 pad=1 layout=nhwc"}) {
    const simulator::Counters counters = counters_of(problem);
    EXPECT_GT(10 * counters.used_bytes, 9 * counters.sector_bytes) << problem;
  }
  const simulator::Counters counters = counters_of("conv input=1x64x28x28 filters=128 kernel=3 pad=1 layout=nhwc");
  EXPECT_LT(10 * counters.wavefronts, 11 * counters.least_wavefronts);
  EXPECT_GT(4 * counters.multiply_adds, 3 * counters.instructions);
}

// Its lanes are gathered through a long chain of shuffles, which NVRTC must get through.
TEST(GpuLayers, ManyLanesFromAView) {
  Checker("maxpool input=1x64x1x4 kernel=3 stride=1 pad=1 type=f16 x.strides=0x15x0x3 indices=compact", "backend=cuda")
      .check("patches:lanes=8,lines=1,tile=2,team=1");
}

TEST(GpuLayers, WideCompactIndicesMayLieAnywhere) {
  for (const std::string pass : {"forward", "backward"}) {
    Checker checker("maxpool input=1x8x300 output=1 layout=nhwc indices=compact pass=" + pass, "backend=cuda");
    for (int side = 0; side < 2; ++side) checker.check("patches:lanes=4,lines=1,tile=1,team=1");
  }
}

// They round toward zero, so the error of a sum grows with its length even on normal data.
TEST(GpuLayers, TheLongestSumsOfTheMatrixUnitsStayAccurate) {
  const std::string schedule =
      "gemm:matrix=1,rows=32,columns=32,depth=32,warp_rows=32,warp_columns=32,parts=1,packed=0";
  for (const char* type : {"type=f16", "math=tf32"}) {
    const auto checker = [&](int terms) {
      return Checker(fmt::format("conv input=1x2x{} filters=2 kernel=1 pass=backward_filter {}", terms, type),
                     "backend=cuda");
    };
    int terms = 1 << 22;  // which gives an error of 5e-3 in f16
    while (!checker(terms).accepts(schedule)) terms /= 2;
    EXPECT_GE(terms, 1 << 17);
    checker(terms).check(schedule);
  }
}

TEST(GpuLayers, LongSumsStayAccurate) {
  for (const char* problem : {"conv input=1x100000x1 filters=2 kernel=1",
                              "conv input=3x1x70000 filters=2 kernel=3 bias=1 pass=backward_filter",
                              "lppool input=1x2x300000 output=1", "l2norm input=1x2x300000 count_nonzeros=1"}) {
    Checker checker(problem, "backend=cuda");
    checker.check(checker.candidates().front().schedule);
  }
}

}  // namespace
}  // namespace cj::test
