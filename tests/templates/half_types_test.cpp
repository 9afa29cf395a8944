// f16 and bf16 on a CPU, where they are only ways to store f32.
#include "runtime/tools/lists/problem_list.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

std::string half_problem(int seed, double size) {
  const int round = seed / static_cast<int>(families.size());
  return with_keys(random_problem(families[seed % families.size()], seed, size),
                   round % 2 == 0 ? "type=f16" : "type=bf16");
}

TEST(HalfTypes, EveryCandidateMatchesTheReference) {
  const std::vector<std::string> isas = native_isas();
  for (int seed = 0; seed < cases(210, 1400) && !HasFailure(); ++seed) {
    Checker checker(half_problem(seed, 1e6),
                    fmt::format("isa={} threads={}", isas[seed / 3 % isas.size()], 1 + seed % 3));
    if (seed % 5 < 2) checker.roughen();
    checker.check_all();
  }
}

TEST(HalfTypes, EveryBackEndMatchesTheReference) {
  std::vector<std::string> options = native_options();
  options.emplace_back("backend=interpreter");
  for (int seed = 0; seed < cases(42, 420) && !HasFailure(); ++seed)
    Checker(half_problem(seed, 1e5), options[seed / 2 % options.size()] + " threads=2").check_each_variant();
}

// Past 2048, adding 1 to a half changes nothing.
TEST(HalfTypes, NoPartialSumIsStoredInOne) {
  for (const std::string type : {"f16", "bf16"}) {
    for (const auto& [text, result] : std::vector<std::pair<std::string, std::string>>{
             {"avgpool input=1x16x4096 output=1 divisor=1", "y"},
             {"conv input=1x4096x20 filters=20 kernel=1 layout=nhwc", "y"},
             {"conv input=1x3x20 filters=4096 kernel=2 stride=2 pass=backward_data", "dx"},
             {"conv input=4x16x34x34 filters=16 kernel=3 math=strict pass=backward_filter", "dw"}}) {
      const std::unique_ptr<const Problem> problem = parse_problem(with_keys(text, "type=" + type));
      measure::Arrays ones = measure::random_tensors(*problem, 1);
      for (auto& [name, elements] : ones) std::ranges::fill(elements, 1);
      Options options = parse_options("threads=2");
      for (const Candidate& candidate : problem->candidates(options.target, 20)) {
        options.schedule = candidate.schedule;
        const measure::Trial trial(specialize(*problem, options), ones);
        trial.run();
        EXPECT_THAT(trial.read(result), ::testing::Each(4096)) << problem->canonical() << " " << candidate.schedule;
      }
    }
  }
}

}  // namespace
}  // namespace cj::test
