// Strided gradients and transposed convolutions into few channels, with their phases merged.
#include <set>

#include "runtime/options/families.h"
#include "templates/operators.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

std::vector<Candidate> merged_among(std::vector<Candidate> candidates) {
  std::erase_if(candidates, [](const Candidate& one) { return !one.schedule.starts_with("merged/"); });
  return candidates;
}

TEST(MergedPhases, MatchTheReference) {
  for (const char* problem :
       {"conv input=2x3x45x37 filters=20 kernel=7 stride=2 pad=3 pass=backward_data accumulate=0.5",
        "conv input=2x3x35x35 filters=9 kernel=11 stride=4 pass=backward_data type=f64 w.constant=1",
        "conv input=1x2x9x14x15 filters=8 kernel=3x5x1 stride=2x1x3 pad=1x2x0 pass=backward_data",
        "conv input=3x1x2x301 filters=5 kernel=3x10 stride=3x5 pad=1x4 pass=backward_data",
        "conv input=1x3x32x48 filters=7 kernel=16 stride=16 pass=backward_data math=strict",
        "conv_transpose input=2x24x13x9 filters=3 kernel=4 stride=2 pad=1 bias=1 residual=1 act=tanh w.constant=1",
        "conv_transpose input=1x6x8x11 filters=2 kernel=3 stride=3 pad=1 output_pad=2 bias=1 act=relu"}) {
    for (const char* layout : {"nchw", "nhwc", "nchw8c"}) {
      for (const std::string& isa : native_isas()) {
        Checker checker(fmt::format("{} layout={}", problem, layout), "threads=3 isa=" + isa);
        const std::vector<Candidate> candidates = merged_among(checker.candidates());
        EXPECT_THAT(candidates, ::testing::Not(::testing::IsEmpty())) << problem;
        for (std::set<std::string_view> seen; const Candidate& candidate : candidates) {
          if (seen.insert(variant_name(candidate.schedule)).second) checker.check(candidate.schedule);
        }
      }
    }
  }
}

TEST(MergedPhases, MultiplyByNoZeroTapsInStrictMath) {
  const std::string problem = "conv input=1x3x20x20 filters=8 kernel=3 stride=2 pass=backward_data";
  const std::vector<Candidate> fast = merged_among(Checker(problem, "threads=1").candidates());
  ASSERT_FALSE(fast.empty());
  Checker strict(problem + " math=strict", "threads=1");
  EXPECT_TRUE(merged_among(strict.candidates()).empty());
  for (const Candidate& candidate : fast) EXPECT_FALSE(strict.accepts(candidate.schedule));
}

TEST(MergedPhases, AreNotOfferedWhereTheirSumsWouldTakeMuchScratch) {
  const auto offers = [](const char* type) {
    const std::string problem =
        fmt::format("conv input=150x3x224x224 filters=16 kernel=4 stride=2 pass=backward_data type={}", type);
    return !merged_among(parse_problem(problem)->candidates(avx2_target(), 100000)).empty();
  };
  EXPECT_TRUE(offers("f32"));
  EXPECT_FALSE(offers("f64"));
}

TEST(MergedPhases, AreAmongTheBestForALargeWindowOnFewChannels) {
  const auto problem = parse_problem("conv input=2x3x150x150 filters=48 kernel=5 stride=2 pass=backward_data");
  for (const Cpu& cpu : known_cpus()) {
    const Target target = priced_target(Isa::avx2, cpu);
    const std::vector<Candidate> all = problem->candidates(target, 100000), merged = merged_among(all);
    ASSERT_FALSE(merged.empty());
    EXPECT_LE(merged.front().cycles, 1.1 * all.front().cycles) << cpu.name;
  }
}

}  // namespace
}  // namespace cj::test
