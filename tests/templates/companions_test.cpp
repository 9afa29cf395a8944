// What the companion operators mean, on numbers that are worked out by other means than the reference.
#include <cmath>
#include <numeric>

#include "templates/operators.h"
#include "tests/support.h"
#include "tests/templates/checker.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

using measure::Array;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

auto near(const Array& expected) { return Pointwise(DoubleNear(1e-6), expected); }

TEST(Companions, GiveKnownResults) {
  EXPECT_THAT(run_on("pad input=1x1x1x2 pad=1:0x0:1", {{"x", {1, 2}}})["y"], ElementsAre(0, 0, 0, 1, 2, 0));
  EXPECT_THAT(run_on("pad input=1x1x2 pad=1:2 pass=backward", {{"dy", {1, 2, 3, 4, 5}}})["dx"], ElementsAre(2, 3));
  // An even window has its extra channel after.
  EXPECT_THAT(run_on("lrn input=1x3x1 size=2 alpha=2 beta=1", {{"x", {1, 2, 3}}})["y"], near({1. / 6, 2. / 14, .3}));
  EXPECT_THAT(run_on("l2norm input=2x2x1 eps=1", {{"x", {3, 4, .3, .4}}})["y"], near({.6, .8, .3, .4}));
  measure::Arrays prelu =
      run_on("prelu input=1x2x2 pass=backward", {{"x", {-1, 0, -2, -3}}, {"dy", {1, 2, 3, 4}}, {"slopes", {.5, 2}}});
  EXPECT_THAT(prelu["dx"], ElementsAre(.5, 2, 6, 8));
  EXPECT_THAT(prelu["dslopes"], ElementsAre(-1, -18));
  EXPECT_THAT(run_on("prelu input=0x2x2 pass=backward", {})["dslopes"], ElementsAre(0, 0));
}

TEST(Companions, GradientsMatchFiniteDifferences) {
  for (const std::string keys :
       {"lrn size=4 alpha=3", "lrn size=3 alpha=1 beta=1.5 k=2", "l2norm", "l2norm axes=1 eps=2.2", "prelu"}) {
    const std::string text = keys + " input=2x5x3 type=f64";
    measure::Arrays at = run_on(text + " pass=backward", {});
    const auto loss = [&](size_t i, double step) {
      measure::Arrays moved = at;
      moved["x"][i] += step;
      const Array y = run_on(text, moved)["y"];
      return std::inner_product(y.begin(), y.end(), at["dy"].begin(), 0.0);
    };
    for (size_t i = 0; i < at["x"].size(); ++i)
      EXPECT_NEAR(at["dx"][i], (loss(i, 1e-6) - loss(i, -1e-6)) / 2e-6, 1e-7) << keys;
  }
}

TEST(Companions, SumMoreChannelsThanRegistersHold) {
  constexpr size_t channels = 131, pixels = 600;
  Array x(channels * pixels), expected(channels);
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = static_cast<double>(i % 7) - 4;
    expected[i / pixels] += std::min(x[i], 0.0);
  }
  for (const std::string& option : native_options()) {
    for (const std::string keys : {"layout=nhwc", "layout=nhwc type=f64", "layout=nchw8c"}) {
      measure::Arrays after =
          run_on("prelu input=1x131x20x30 pass=backward " + keys, {{"x", x}, {"dy", Array(x.size(), 1)}}, option);
      EXPECT_EQ(after["dslopes"], expected) << keys << option;
    }
  }
}

TEST(Companions, PadJoinsTheRowsThatItStreams) {
  Target target = avx512_target();
  target.l3_share_bytes = 1 << 10;
  for (const auto& [keys, joins] :
       std::vector<std::pair<std::string, bool>>{{"input=2x3x57x59 pad=1", true},
                                                 {"input=2x3x57x59 pad=1 pass=backward", true},
                                                 {"input=1x2x99x98 pad=0:3x2:1 type=f64", true},
                                                 {"input=3x37x5x6 pad=2", true},
                                                 {"input=2x3x41x40 pad=1 layout=nhwc", true},
                                                 {"input=2x3x41x40 pad=1 x.layout=nchw8c", true},
                                                 {"input=2x3x30x30 pad=1", false},
                                                 {"input=1x1x70001 pad=1", false},
                                                 {"input=2x3x57x59 pad=1 accumulate=1", false},
                                                 {"input=1x1x57x59 pad=1 y.strides=4000x4000x62x1", false}}) {
    const ir::Program program = parse_problem("pad " + keys)->build("sweep:elements=4096,tasks=1", target);
    EXPECT_EQ(std::ranges::count(program.buffers, "joined", &ir::Buffer::name) > 0, joins) << keys;
    for (const std::string& option : native_options()) {
      Checker checker("pad " + keys, option + " threads=3");
      checker.shrink_caches();
      checker.check_all();
    }
  }
}

TEST(Companions, NameWhatIsWrongWithTheirKeys) {
  for (const auto& [keys, message] :
       std::vector<std::pair<std::string, std::string>>{{"pad pad=same", "must be numbers"},
                                                        {"pad pad=1x2x3", "pad=1x2x3"},
                                                        {"lrn size=0", "size=0"},
                                                        {"lrn size=3 k=-1", "may not be negative"},
                                                        {"prelu slopes=1x2x1x1", "each 1 or as in 2x3x4x5"},
                                                        {"dropout mask=2x3", "needs 4 extents"},
                                                        {"l2norm axes=1x4", "the last is 3"},
                                                        {"l2norm axes=1x1", "twice"},
                                                        {"dropout kernel=3", "kernel"}}) {
    EXPECT_THAT(error_of([&keys = keys] { parse_problem(keys + " input=2x3x4x5"); }), HasSubstr(message));
  }
  EXPECT_EQ(parse_problem("l2norm axes=2x1 eps=1e-12 input=2x3x4")->canonical(), "l2norm input=2x3x4");
  EXPECT_EQ(parse_problem("dropout mask=2x3x4 rescale=1 input=2x3x4")->canonical(), "dropout input=2x3x4");
}

Array dropped(const std::string& keys, double seed, double keep, const std::string& options = "") {
  const Array ones(size_t{4} * 50 * 20 * 25, 1);
  measure::Arrays after = run_on("dropout input=4x50x20x25 " + keys,
                                 {{"x", ones}, {"dy", ones}, {"seed", {seed}}, {"keep", {keep}}}, options);
  return after[after.contains("y") ? "y" : "dx"];
}

/// Within five standard deviations of a binomial count.
void expect_share(double count, double total, double share) {
  EXPECT_NEAR(count, total * share, 5 * std::sqrt(total * share * (1 - share)));
}

TEST(Dropout, KeepsItsShareAndScalesIt) {
  for (const double keep : {0.0, 0.015625, 0.5, 0.875, 1.0}) {
    const Array y = dropped("", 7, keep);
    const auto kept = std::ranges::count(y, static_cast<float>(1 / keep));
    EXPECT_EQ(kept + std::ranges::count(y, 0), std::ssize(y));
    expect_share(static_cast<double>(kept), static_cast<double>(y.size()), keep);
    EXPECT_EQ(std::ranges::count(dropped("rescale=0", 7, keep), 1), kept);
  }
  for (const double keep : {-0.1, 1.5, std::nan("")})
    EXPECT_THAT(error_of([&] { dropped("", 7, keep); }), HasSubstr("a probability is from 0 to 1"));
}

TEST(Dropout, KeepsAnElementFromJustAboveItsDraw) {
  const auto is_kept = [](double seed, float keep, const std::string& keys, const std::string& options) {
    return run_on("dropout input=1x1x1 rescale=0 " + keys, {{"x", {1}}, {"seed", {seed}}, {"keep", {keep}}},
                  options)["y"][0] == 1;
  };
  for (const double seed : {1, 2, 3, 4}) {
    float draw = 0;
    for (int bit = 1; bit <= 24; ++bit) {
      const float higher = draw + std::ldexp(1.0F, -bit);
      if (!is_kept(seed, higher, "", "backend=interpreter")) draw = higher;
    }
    for (const std::string& option : native_options()) {
      for (const char* keys : {"", "type=f64"}) {
        EXPECT_FALSE(is_kept(seed, draw, keys, option)) << keys << option;
        EXPECT_TRUE(is_kept(seed, std::nextafter(draw, 1.0F), keys, option)) << keys << option;
      }
    }
  }
}

TEST(Dropout, DrawsAreUnrelatedAcrossNeighboursAndSeeds) {
  const Array first = dropped("", 0, 0.5);
  for (const double seed : {0.0, 1.0, 2.0, 0x1p32, 0x1p52}) {
    const Array second = dropped("", seed, 0.5);
    for (const size_t lag : {0, 1, 2, 3, 4, 16, 25, 256, 500, 4096, 25000, 65536}) {
      if (seed == 0 && lag == 0) continue;
      double alike = 0;
      for (size_t i = lag; i < first.size(); ++i) alike += first[i] == second[i - lag] ? 1 : 0;
      expect_share(alike, static_cast<double>(first.size() - lag), 0.5);
    }
  }
}

TEST(Dropout, HasOneMaskForAllPassesLayoutsAndBackEnds) {
  const Array expected = dropped("", 0x1p40 + 3, 0.5);
  std::vector<std::string> options = native_options();
  options.insert(options.end(), {"backend=interpreter isa=sm_90", "threads=3"});
  for (const std::string& option : options) {
    for (const char* keys : {"pass=backward", "layout=nhwc type=f64", "layout=nchw8c pass=backward"})
      EXPECT_EQ(dropped(keys, 0x1p40 + 3, 0.5, option), expected) << keys << option;
  }
}

}  // namespace
}  // namespace cj::test
