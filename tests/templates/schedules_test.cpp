// Every schedule must compute the same result, and touch nothing but its arguments' elements.
#include <set>

#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

class Schedules : public ::testing::TestWithParam<std::tuple<Family, std::string>> {
 protected:
  static Family family() { return std::get<0>(GetParam()); }
  static std::string options(int seed) {
    return fmt::format("isa={} threads={}", std::get<1>(GetParam()), 1 + seed % 3);
  }
};

TEST_P(Schedules, EveryCandidateMatchesTheReference) {
  std::set<std::string> variants;
  for (int seed = 0; seed < cases(120, 500) && !HasFailure(); ++seed) {
    Checker checker(random_problem(family(), seed, 3e6), options(seed));
    if (seed % 2 == 0) checker.shrink_caches();
    if (seed % 5 < 2) checker.roughen();
    checker.check_all();
    for (const Candidate& candidate : checker.candidates()) variants.emplace(variant_name(candidate.schedule));
  }
  const std::vector<std::set<std::string>> expected{
      {"depthwise", "direct", "plain", "planar", "winograd"},
      {"depthwise", "direct", "fill", "gather", "merged/direct", "merged/planar", "plain", "planar", "winograd"},
      {"direct", "lanewise", "plain", "winograd"},
      {"direct", "gather", "lanewise", "planar", "winograd"},
      {"plain", "scatter", "tiled"},
      {"copy"},
      {"sweep"}};
  EXPECT_THAT(variants, ::testing::IsSupersetOf(expected[static_cast<int>(family())]));
}

TEST_P(Schedules, AnyNumbersAreRightOrRefused) {
  int accepted = 0;
  const int count = cases(60, 300);
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    Random random(seed);
    Checker checker(random_problem(family(), -1 - seed, 1e6), options(seed));
    const std::vector<Candidate> candidates = checker.candidates();
    for (int i = 0; i < 30 && !HasFailure(); ++i) {
      const std::string schedule = mutated(random, random.among(candidates).schedule);
      if (!checker.accepts(schedule)) continue;
      checker.check(schedule);
      ++accepted;
    }
  }
  EXPECT_GT(accepted, count);
}

INSTANTIATE_TEST_SUITE_P(Native, Schedules,
                         ::testing::Combine(::testing::ValuesIn(families), ::testing::ValuesIn(native_isas())),
                         [](const auto& test) {
                           return name_of(std::get<0>(test.param)) + "_" + std::get<1>(test.param);
                         });

TEST(LongSums, StayAccurate) {
  for (const char* problem :
       {"conv input=1x3000000x1 filters=2 kernel=1", "conv input=1x1x2000001 filters=1 kernel=2000000",
        "conv input=1x60000x2x2 filters=8 kernel=1 layout=nhwc",
        "conv input=1x2048x12x12 filters=8 kernel=3 layout=nhwc", "conv input=1x400x38x38 filters=16 kernel=3 act=tanh",
        "conv input=1x40000x100 filters=32 kernel=1 act=tanh w.constant=1",
        "conv input=3x1x1000000 filters=2 kernel=3 bias=1 pass=backward_filter",
        "conv input=16x8x100x100 filters=8 kernel=3 pass=backward_filter",
        "conv input=1x2x1 filters=2000000 kernel=1 pass=backward_data", "lppool input=1x2x3000000 output=1",
        "avgpool input=1x2x2 output=3000001 pass=backward", "maxpool input=1x1x1 output=3000000 pass=backward",
        "maxpool input=1x1x1 output=3000000 pass=backward indices=flat", "l2norm input=1x2x3000000",
        "l2norm input=1x2x3000000 axes=2 layout=nhwc", "prelu input=3000000x2x1 pass=backward",
        "conv input=3x1x1000000 filters=2 kernel=3 bias=1 pass=backward_filter dy.format=csr"}) {
    for (const std::string& isa : native_isas()) Checker(problem, "threads=1 isa=" + isa).check_all();
  }
}

// Random problems are too small to prefetch.
TEST(FarTensors, DepthwiseLayersMatchTheReference) {
  for (const char* keys :
       {"layout=nhwc pass=forward", "layout=nhwc pass=backward_data stride=2", "layout=nhwc pass=backward_filter",
        "layout=nhwc pass=backward_filter stride=2", "layout=nchw pass=backward_filter"}) {
    for (const std::string& isa : native_isas()) {
      Checker checker(fmt::format("conv input=2x72x131x131 filters=72 groups=72 kernel=3 pad=1 {}", keys),
                      "threads=2 isa=" + isa);
      checker.check(checker.candidates().front().schedule);
    }
  }
}

TEST(Llvm, OneCandidateOfEachVariantMatchesTheReference) {
  for (int seed = 0; seed < cases(36, 600) && !HasFailure(); ++seed) {
    Checker checker(random_problem(families[seed % families.size()], seed, 1e6),
                    fmt::format("backend=llvm threads={} {}", 1 + seed / 6 % 3, seed / 6 % 2 == 0 ? "isa=x86-64" : ""));
    if (seed % 5 < 2) checker.roughen();
    checker.check_each_variant();
  }
}

// The interpreter verifies the program and checks each access, also for an instruction set that this processor lacks.
TEST(Interpreted, OneCandidateOfEachVariantMatchesTheReference) {
  for (int seed = 0; seed < cases(600, 3000) && !HasFailure(); ++seed) {
    Checker checker(
        random_problem(families[seed % families.size()], seed, 1e5),
        fmt::format("backend=interpreter isa={} threads={}",
                    std::array{"avx2", "avx512", "aarch64", "avx512", "x86-64"}[seed % 5], 1 + seed / 6 % 3));
    checker.check_each_variant();
  }
}

}  // namespace
}  // namespace cj::test
