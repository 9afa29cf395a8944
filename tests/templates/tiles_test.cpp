// The variant that multiplies AMX's tiles: in the interpreter, and as machine code on hardware or else in an emulator.
#include "runtime/tools/lists/problem_list.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"
#include "tests/templates/tile_emulator.h"

namespace cj::test {
namespace {

std::string random_bf16_layer(Random& random) {
  const int64_t groups = random.between(1, 2);
  return fmt::format(
      "{} input={}x{}x{}x{} filters={} groups={} kernel={}x{} stride={}x{} dilation={} pad=1:{} layout={} type=bf16 {}",
      random.one_in(4) ? "conv_transpose" : "conv", random.between(1, 2), groups * 32 * random.between(1, 2),
      random.between(5, 9), random.between(5, 24), groups * random.between(1, 50), groups, random.between(1, 3),
      random.between(1, 3), random.between(1, 2), random.between(1, 2), random.between(1, 2), random.between(0, 2),
      random.one_in(2) ? "nhwc" : "nchw", random.one_in(2) ? "bias=1 residual=1 act=silu" : "w.constant=1");
}

void check_random_layers(const std::string& backend, const Cpu& processor) {
  int checked = 0;
  const int count = cases(60, 600);
  for (int seed = 0; seed < count && !::testing::Test::HasFailure(); ++seed) {
    Random random(seed);
    Checker checker(seed % 3 == 0 ? random_bf16_layer(random) : random_integer_problem(seed, 2e4),
                    fmt::format("isa=avx512+amx backend={} threads={}", backend, 1 + seed % 2), processor);
    if (seed % 4 == 0) checker.saturate();
    std::vector<Candidate> all = checker.candidates();
    std::erase_if(all, [](const Candidate& one) { return one.schedule.find("matrix") == std::string::npos; });
    if (all.empty()) continue;
    const std::string schedule = random.among(all).schedule, other = mutated(random, schedule);
    checker.check(schedule);
    if (checker.accepts(other)) checker.check(other);
    ++checked;
  }
  EXPECT_GE(checked, count / 3);
}

TEST(Tiles, TheInterpreterMatchesTheReference) { check_random_layers("interpreter", host()); }

#ifdef __x86_64__
TEST(Tiles, MachineCodeMatchesTheReference) {
  if (!host().runs(Isa::avx512)) GTEST_SKIP() << "the rest of the code needs AVX-512";
  constexpr auto avx512 = static_cast<size_t>(Isa::avx512);
  if (includes(host().extensions[avx512], Extensions::tiles)) return check_random_layers("x86", host());
  Cpu pretended = host();
  pretended.extensions[avx512] = Extensions::tiles;
  const TileEmulator emulated;
  check_random_layers("x86", pretended);
  EXPECT_GT(TileEmulator::products(), 0);
  EXPECT_EQ(TileEmulator::configured_threads(), 0);
}
#endif

TEST(Tiles, TheCostModelPrefersThemOnlyForDeepLayers) {
  const Target target = parse_options_offline("isa=avx512+vnni+amx cpu=sapphirerapids threads=1").target;
  const auto best = [&](const std::string& keys) {
    return std::string(variant_name(parse_problem("conv kernel=3 pad=1 layout=nhwc type=u8 w.constant=1 " + keys)
                                        ->candidates(target, 1)
                                        .front()
                                        .schedule));
  };
  EXPECT_EQ(best("input=1x128x30x30 filters=128"), "matrix");
  EXPECT_EQ(best("input=1x128x30x30 filters=128 groups=128"), "depthwise");
}

}  // namespace
}  // namespace cj::test
