// The search, on a meter whose times are made up.
#include "runtime/tools/tune/search.h"

#include <cmath>

#include "runtime/tools/tune/neighbours.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using tune::Warmth;

class Pretence : public tune::Meter {
 public:
  using Cost = std::function<double(const std::string&, Warmth, int moves)>;
  Pretence(Cost cost, int seed, double noise = 0) : cost_(std::move(cost)), random_(seed), noise_(noise) {}

  bool admit(const std::string&) override { return true; }
  bool is_right(const std::string& schedule) override { return !wrong.contains(schedule); }
  double seconds(const std::string& schedule, Warmth warmth) override {
    const double share = static_cast<double>(random_.between(0, 1000)) / 1000;
    const double time = cost_(schedule, warmth, moves_) * (1 + noise_ * share * share);
    left -= std::isinf(time) ? 1 : time;
    return time;
  }
  void move() override { ++moves_; }
  double seconds_left() const override { return left; }
  double rematch_seconds() const override { return 100; }

  std::set<std::string> wrong;
  double left = 3000;

 private:
  Cost cost_;
  Random random_;
  double noise_;
  int moves_ = 0;
};

std::vector<Candidate> ranking() { return {{"v:a=2,b=16", 100}, {"v:a=3,b=16", 110}, {"w:a=1,b=1", 120}}; }

/// Least at a=6 and b=128, which the ranking lacks.
double bowl(const std::string& schedule, Warmth, int) {
  constexpr std::array knobs{Knob{"a", 0}, Knob{"b", 0}};
  const Settings settings = parse_settings(schedule, knobs);
  const auto away = [](int64_t value, double best) {
    return std::abs(std::log((static_cast<double>(value) + 1) / (best + 1)));
  };
  return (schedule[0] == 'v' ? 1 : 2) + 0.2 * away(settings[0], 6) + 0.2 * away(settings[1], 128);
}

TEST(Search, WalksBeyondTheRankingAndKeepsToItsTime) {
  for (int seed = 0; seed < 10; ++seed) {
    Pretence meter(bowl, seed, 0.1);
    const tune::Finding finding = tune::search(meter, ranking());
    EXPECT_LT(bowl(finding.tuned.schedule, Warmth::cold, 0), 1.05) << finding.tuned.schedule;
    EXPECT_EQ(finding.untuned.schedule, "v:a=2,b=16");
    EXPECT_NEAR(finding.untuned.seconds / finding.tuned.seconds, 1.55, 0.1);
    EXPECT_GT(meter.left, -10);
  }
}

TEST(Search, AWrongOrFailingCandidateNeverWins) {
  Pretence meter(
      [](const std::string& schedule, Warmth, int) {
        return schedule == "v:a=3,b=16" ? 0.1 : schedule == "w:a=1,b=1" ? 0.8 : schedule == "v:a=2,b=16" ? 1 : INFINITY;
      },
      0);
  meter.wrong = {"v:a=3,b=16"};
  EXPECT_EQ(tune::search(meter, ranking()).tuned.schedule, "w:a=1,b=1");
}

TEST(Search, ALeaderThatFailsInTheRematchYieldsToTheNext) {
  Pretence meter(
      [](const std::string& schedule, Warmth, int moves) {
        return schedule == "v:a=3,b=16" ? (moves > 0 ? INFINITY : 0.5) : schedule == "w:a=1,b=1" ? 0.8 : 1;
      },
      0);
  EXPECT_EQ(tune::search(meter, ranking()).tuned.schedule, "w:a=1,b=1");
}

TEST(Search, AnEarlierWinnerStaysUnlessItIsBeaten) {
  const auto winner = [](double earlier, double rival) {
    Pretence meter(
        [&](const std::string& schedule, Warmth, int) {
          return schedule == "earlier" ? earlier : schedule == "w:a=1,b=1" ? rival : 1;
        },
        0);
    return tune::search(meter, ranking(), "earlier").tuned.schedule;
  };
  EXPECT_EQ(winner(0.995, 0.99), "earlier");
  EXPECT_EQ(winner(0.9, 0.8), "w:a=1,b=1");
  EXPECT_EQ(winner(1.005, 2), "v:a=2,b=16");
}

TEST(Search, NoiseAloneSeldomWins) {
  int wins = 0;
  for (int seed = 0; seed < 200; ++seed) {
    Pretence meter([](const std::string&, Warmth, int) { return 1.0; }, seed, 0.5);
    meter.left = 400;
    wins += tune::search(meter, ranking()).tuned.schedule == "v:a=2,b=16" ? 0 : 1;
  }
  EXPECT_LE(wins, 2);
}

TEST(Rematch, AGainMustHoldWarmAndInEachPlace) {
  const auto winner = [](const std::function<double(Warmth, int)>& challenger) {
    Pretence meter([&](const std::string& schedule, Warmth warmth,
                       int moves) { return schedule == "old" ? 1 : challenger(warmth, moves); },
                   0);
    const tune::Outcome outcome = tune::rematch(meter, "old", "new");
    EXPECT_TRUE(!outcome.is_won || outcome.challenger.seconds == 0.9);
    return (outcome.is_won ? outcome.challenger : outcome.holder).schedule;
  };
  EXPECT_EQ(winner([](Warmth, int) { return 0.9; }), "new");
  EXPECT_EQ(winner([](Warmth, int) { return 0.995; }), "old");
  EXPECT_EQ(winner([](Warmth warmth, int) { return warmth == Warmth::cold ? 0.9 : 1.05; }), "old");
  EXPECT_EQ(winner([](Warmth, int moves) { return moves == 3 ? 1.01 : 0.9; }), "old");
  EXPECT_EQ(winner([count = 0](Warmth, int) mutable { return ++count == 50 ? INFINITY : 0.9; }), "old");
}

TEST(Neighbours, TurnKnobsTradeFactorsAndBorrowParts) {
  const std::vector<Candidate> donors{{"x:n=1/y:m=7"}, {"whole:k=1"}};
  EXPECT_THAT(tune::neighbours("v:tile=6,vectors=2,staged=0/w:size=64", donors),
              ::testing::IsSupersetOf({"v:tile=5,vectors=2,staged=0/w:size=64", "v:tile=4,vectors=3,staged=0/w:size=64",
                                       "v:tile=6,vectors=2,staged=1/w:size=64",
                                       "v:tile=6,vectors=2,staged=0/w:size=128", "v:tile=6,vectors=2,staged=0/y:m=7"}));
  EXPECT_THAT(tune::neighbours("bare", donors), ::testing::IsEmpty());
}

}  // namespace
}  // namespace cj::test
