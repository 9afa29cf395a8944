// Plans as trees, and the counts that their estimates are made of.
#include "templates/operators.h"
#include "tests/support.h"
#include "tests/templates/counts.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

void for_each_plan(const std::function<void(const Problem&, const Target&, const Outline&)>& check) {
  for (int seed = 0; seed < cases(140, 1400) && !::testing::Test::HasFailure(); ++seed) {
    const auto problem = parse_problem(random_problem(families[seed % families.size()], seed, 1e7));
    const Target target = (seed % 2 == 0 ? avx2_target() : avx512_target()).with_threads(1 + seed % 3);
    for (const Outline& plan : problem->plans(target, {8})) {
      SCOPED_TRACE(problem->canonical() + "  " + plan.schedule);
      check(*problem, target, plan);
    }
  }
}

TEST(Plans, AScheduleSpellsThePlanThatItCameFrom) {
  for_each_plan([](const Problem& problem, const Target& target, const Outline& plan) {
    const Plans<Operands> read = problem.plans(target, {.schedule = plan.schedule});
    ASSERT_EQ(read.size(), 1U);
    EXPECT_EQ(read[0].schedule, plan.schedule);
    EXPECT_EQ(read[0].cycles, plan.cycles);
  });
}

// The fitter relies on it.
TEST(Plans, TheEstimateIsTheCountsAtTheirPrices) {
  for_each_plan([](const Problem&, const Target&, const Outline& plan) {
    std::vector<Cost::Sides> steps(plan.cost.steps.size());
    for (const auto& [amount, prices, side, step] : plan.cost.counts) {
      EXPECT_GE(amount, 0);
      double cycles = amount;
      for (const Price price : prices) cycles *= general_machine[price];
      steps.at(step).at(side) += cycles;
    }
    double cycles = 0;
    for (const Cost::Sides& sides : steps) cycles += Cost::overlapped(sides);
    EXPECT_NEAR(cycles, plan.cycles, 1e-9 * cycles);
  });
}

TEST(Plans, ADirectPlanCountsEachVectorMultiplyAdd) {
  const auto problem = parse_problem("conv input=2x24x10x14 filters=32 kernel=3 layout=nhwc w.constant=1");
  const Query query{.schedule = "direct:tile=6,vectors=2,chunk=24,panels=2,depth=1,rows=4,columns=12,tasks=1"};
  EXPECT_DOUBLE_EQ(amount_of(Price::arithmetic, problem->plans(avx2_target(), query).front()),
                   problem->operations() / 2 / 8);
}

TEST(Plans, ThePricesDecideTheChoice) {
  const auto problem = parse_problem("conv input=1x64x56x56 filters=64 kernel=3 pad=1 layout=nhwc w.constant=1");
  Machine machine;
  Target target = avx2_target();
  target.machine = &machine;
  EXPECT_GT(amount_of(Price::transform, problem->plans(target, {}).front()), 0);
  machine.prices[static_cast<size_t>(Price::transform)] *= 1000;
  EXPECT_EQ(amount_of(Price::transform, problem->plans(target, {}).front()), 0);
}

TEST(Plans, ASolverSaysWhyItDeclinesASchedule) {
  const auto problem = parse_problem("conv input=1x3x9x9 filters=4 kernel=2 pass=backward_data");
  EXPECT_THAT(error_of([&] { problem->build("merged/plain:terms=8,tasks=1", avx2_target()); }),
              HasSubstr("it needs a stride"));
  EXPECT_THAT(schedule_parts("a:n=1/merged/b:n=2/c:n=3", 3), ::testing::ElementsAre("a:n=1", "merged/b:n=2", "c:n=3"));
  EXPECT_THAT(error_of([&] { problem->build("mergd/plain:terms=8,tasks=1", avx2_target()); }),
              HasSubstr("no solver 'mergd'"));
}

TEST(Plans, AGroupOfPartsIsOnePartOfAnother) {
  EXPECT_THAT(schedule_parts("a:n=1/s/begin/b:n=2/t/begin/c:n=3/end/end/d:n=4", 3),
              ::testing::ElementsAre("a:n=1", "s/begin/b:n=2/t/begin/c:n=3/end/end", "d:n=4"));
}

}  // namespace
}  // namespace cj::test
