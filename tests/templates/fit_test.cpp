// The fitter, on made-up timings and on the committed ones. No clock is read.
#include <filesystem>

#include "bench/fit/fitter.h"
#include "bench/fit/layers.h"
#include "bench/fit/survey.h"
#include "runtime/host/files.h"
#include "runtime/options/families.h"
#include "templates/operators.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using fit::Regret;

TEST(Fit, TimingsComeBackFromTheirFile) {
  const fit::Timings given{
      cpu_named("zen4"),
      Isa::avx512,
      {{"conv input=1x1x9 filters=1 kernel=2", {{"merged/a:n=1,m=20", 1.5e-6}, {"a:n=3,m=4/b:k=0", 2}}},
       {"pad input=1x1x1", {{"b:k=7", 1e-9}}}}};
  const fit::Timings read = fit::Timings::parse(given.spell());
  EXPECT_EQ(read.cpu.family, "zen4");
  EXPECT_EQ(read.target().vector_passes, 2);
  EXPECT_EQ(read.target().l2_bytes, given.cpu.l2_bytes);
  ASSERT_EQ(read.problems.size(), 2U);
  EXPECT_EQ(read.problems[1].problem, "pad input=1x1x1");
  ASSERT_EQ(read.problems[0].runs.size(), 2U);
  for (const size_t i : {0, 1}) {
    EXPECT_EQ(read.problems[0].runs[i].schedule, given.problems[0].runs[i].schedule);
    EXPECT_DOUBLE_EQ(read.problems[0].runs[i].seconds, given.problems[0].runs[i].seconds);
  }
}

TEST(Fit, LearnsAMadeUpProcessorFromOtherProblems) {
  Machine hidden;
  Random random(1);
  for (size_t i = 1; i < static_cast<size_t>(Price::latency); ++i)
    hidden.prices[i] *= random.among<double>({0.2, 1, 5});
  const Target general = avx2_target();
  Target truth = general;
  truth.machine = &hidden;
  std::vector<fit::Timed> timed;
  for (int seed = 0; seed < 400; ++seed) {
    const auto problem = parse_problem(fit::random_layer(seed));
    timed.push_back({problem->canonical()});
    for (const std::string& schedule : fit::sample_schedules(*problem, truth, 8))
      timed.back().runs.push_back({schedule, problem->plans(truth, {.schedule = schedule}).front().cycles / 3e9});
  }
  const auto left_out = std::span(timed).last(100);
  const double before = Regret::of(left_out, general, general_machine).mean;
  EXPECT_GT(before, 1.05);
  EXPECT_LT(Regret::of(left_out, general, fit::fitted(std::span(timed).first(300), general, 0)).mean - 1,
            (before - 1) / 3);
}

// A change to what plans count fails here if it needs `./dev fit --problems 0`, or makes the model worse.
TEST(Fit, EachFamilysPricesChooseWellAmongItsTimings) {
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(SOURCE_DIR "/bench/timings")) {
    const fit::Timings timings = fit::Timings::parse(read_file(entry.path()));
    const Target target = priced_target(timings.isa, timings.cpu);
    ASSERT_NE(target.machine, nullptr) << entry.path();
    const double regret = Regret::of(timings.problems, target, *target.machine).mean;
    EXPECT_LT(regret, 1.05) << entry.path();
    EXPECT_LT(regret, Regret::of(timings.problems, target, general_machine).mean) << entry.path();
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace cj::test
