// The 8-bit types, whose results are the same bytes with every multiplier, back end and schedule.
#include "runtime/tools/lists/problem_list.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

/// Those that this processor runs, and in the interpreter all.
std::vector<std::string> multipliers(const std::string& backend) {
  std::vector<std::string> all;
  for (const Isa isa : {Isa::x86_64, Isa::avx2, Isa::avx512, Isa::aarch64}) {
    const bool is_native = backend != "interpreter";
    if ((is_native && !host().runs(isa)) || (backend == "x86" && !is_avx(isa))) continue;
    const Extensions offered = is_native ? host().extensions.at(static_cast<size_t>(isa)) : extensions_of(isa);
    const Extensions more = backend == "llvm" ? without_tiles(offered) : offered;
    all.push_back(fmt::format("backend={} isa={}", backend, name_of(isa)));
    if (more != Extensions::none) all.push_back(all.back() + spell(more));
  }
  return all;
}

TEST(Integers, EveryCandidateMatchesTheReference) {
  const std::vector<std::string> options = multipliers("x86");
  for (int seed = 0; seed < cases(240, 2400) && !HasFailure(); ++seed) {
    Checker checker(random_integer_problem(seed, 1e6),
                    fmt::format("{} threads={}", options[seed % options.size()], 1 + seed % 3));
    if (seed % 5 == 0) checker.shrink_caches();
    if (seed % 3 == 0) checker.saturate();
    checker.check_all();
  }
}

TEST(Integers, EveryBackEndMatchesTheReference) {
  std::vector<std::string> options = multipliers("llvm");
  std::ranges::copy(multipliers("interpreter"), std::back_inserter(options));
  for (int seed = 0; seed < cases(72, 720) && !HasFailure(); ++seed) {
    Checker checker(random_integer_problem(seed, 1e5), options[seed % options.size()] + " threads=2");
    if (seed % 5 < 2) checker.saturate();
    checker.check_each_variant();
  }
}

TEST(Integers, AnyScheduleIsRightOrRefused) {
  const std::vector<std::string> options = multipliers("x86");
  int accepted = 0;
  for (int seed = 0; seed < cases(150, 1500) && !HasFailure(); ++seed) {
    Random random(seed);
    Checker checker(random_integer_problem(seed, 1e5), options[seed % options.size()] + " threads=2");
    for (int i = 0; i < 4; ++i) {
      const std::string schedule = mutated(random, random.among(checker.candidates()).schedule);
      if (!checker.accepts(schedule)) continue;
      checker.check(schedule);
      ++accepted;
    }
  }
  EXPECT_GT(accepted, 0);
}

TEST(Integers, WinogradsMethodIsExact) {
  std::vector<std::string> options = multipliers("x86");
  std::ranges::copy(multipliers("llvm"), std::back_inserter(options));
  for (int seed = 0; seed < cases(60, 600) && !HasFailure(); ++seed) {
    Random random(seed);
    const int64_t groups = random.among<int64_t>({1, 1, 3});
    const std::string text = fmt::format(
        "{} input={}x{}x{}x{} filters={} groups={} kernel=3 pad={}:{} layout={} type={} x.zero={} y.type={} bias=1",
        random.one_in(4) ? "conv_transpose" : "conv", random.between(1, 2), groups * random.between(2, 70),
        random.between(4, 15), random.between(4, 19), groups * random.between(1, 40), groups, random.between(0, 2),
        random.between(0, 2), random.one_in(2) ? "nhwc" : "nchw", seed % 2 == 0 ? "u8" : "s8", random.between(0, 127),
        random.one_in(2) ? "s32" : "u8");
    Checker checker(text, random.among(options) + " threads=2");
    if (seed % 3 == 0) checker.saturate();
    std::vector<Candidate> all = checker.candidates();
    std::erase_if(all, [](const Candidate& one) { return one.schedule.find("winograd") == std::string::npos; });
    ASSERT_FALSE(all.empty()) << text;
    checker.check(random.among(all).schedule);
  }
}

measure::Array result_of(const std::string& text, const measure::Arrays& tensors, const std::string& options) {
  const measure::Trial trial(specialize(*parse_problem(text), parse_options(options)), tensors,
                             measure::GuardedMemory::Side::neither);
  trial.run();
  return trial.read("y");
}

TEST(Integers, KnownAnswers) {
  using ::testing::ElementsAre;
  for (const std::string& options : multipliers("x86")) {
    SCOPED_TRACE(options);
    // Each pair of products is past 16 bits, and the sum wraps around.
    constexpr size_t channels = 70'000;
    EXPECT_THAT(
        result_of("conv input=1x70000x1 filters=1 kernel=1 type=u8 y.type=s32 layout=nhwc",
                  {{"x", measure::Array(channels, 255)}, {"w", measure::Array(channels, -128)}, {"y", {0}}}, options),
        ElementsAre(-255.0 * 128 * channels + 0x1p32));
    // Padding is the zero point, and ties go to even before the result's is added.
    EXPECT_THAT(result_of("conv input=1x1x4 filters=1 kernel=2 pad=1:0 type=s8 x.zero=-7 y.type=u8 y.zero=3 y.scale=2",
                          {{"x", {-6, -5, -4, 127}}, {"w", {1, 1}}, {"scale", {1}}, {"y", {0, 0, 0, 0}}}, options),
                ElementsAre(3, 5, 5, 71));
    EXPECT_THAT(result_of("avgpool input=1x1x3 kernel=2 pad=1:0 divisor=kernel type=u8 x.zero=101",
                          {{"x", {104, 103, 104}}, {"y", {0, 0}}}, options),
                ElementsAre(103, 103));
    EXPECT_THAT(result_of("maxpool input=1x1x1 kernel=1 pad=1:0 type=s8", {{"x", {-5}}, {"y", {0, 0}}}, options),
                ElementsAre(-128, -5));
    EXPECT_THAT(result_of("pad input=1x1x1 pad=1 type=s8 x.zero=-9", {{"x", {4}}, {"y", {0, 0, 0}}}, options),
                ElementsAre(-9, 4, -9));
  }
}

TEST(Integers, WinogradsMethodDeclinesSumsThatMayOverflow) {
  const auto layer = [](size_t channels) {
    return fmt::format("conv input=1x{}x4x4 filters=1 kernel=3 type=u8 y.type=s32", channels);
  };
  constexpr size_t most = 1827;
  const std::string schedule = "winograd:tile=1,vectors=1,panels=1,rows=2,columns=2,tasks=1";
  EXPECT_EQ(
      result_of(
          layer(most),
          {{"x", measure::Array(16 * most, 255)}, {"w", measure::Array(9 * most, -128)}, {"y", measure::Array(4)}},
          "schedule=" + schedule),
      measure::Array(4, -255.0 * 128 * 9 * most));
  EXPECT_FALSE(Checker(layer(most + 1), "").accepts(schedule));
}

// Short rows are computed, and long ones looked up.
TEST(Integers, ATableGivesWhatItsFunctionDoes) {
  std::vector<std::string> options = multipliers("x86");
  for (const char* backend : {"llvm", "interpreter"})
    std::ranges::copy(multipliers(backend), std::back_inserter(options));
  for (int64_t turn = 0; const std::string& option : options) {
    const int64_t least = turn % 2 == 0 ? 0 : -128, length = 4096 + 77 * turn++;
    const auto line = [&](int64_t count) {
      return fmt::format("map input={} type={} y.type=s8 f=dequantize(x0,0.04,3);sin(t0);quantize_s8(t1,0.009,-5)",
                         count, least == 0 ? "u8" : "s8");
    };
    const auto results = [&](int64_t count) {
      measure::Array x(count);
      for (int64_t i = 0; i < count; ++i) x[i] = real(least + i * 7 % 256);
      return result_of(line(count), {{"x0", x}, {"y", x}}, option + " threads=2");
    };
    const Target target = parse_options(option).target;
    const auto stage = [&](int64_t count) {
      const auto problem = parse_problem(line(count));
      return problem->build(problem->candidates(target, 1).front().schedule, target).stages.front().name;
    };
    EXPECT_EQ(stage(256), "map");
    EXPECT_EQ(stage(length), target.picks_bytes ? "table" : "map");
    const measure::Array computed = results(256), found = results(length);
    for (int64_t i = 0; i < length; ++i) ASSERT_EQ(found[i], computed[i % 256]) << i << " with " << option;
  }
}

TEST(Integers, WrongKeysAreNamed) {
  const std::string layer = "conv input=1x8x8 filters=8 kernel=1 ";
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {layer + "type=u8 pass=backward_data", "only to the forward pass"},
           {"lrn input=1x8x8 size=3 type=s8", "only to the forward pass of conv"},
           {layer + "type=u8 accumulate=1", "accumulate"},
           {layer + "type=u8 y.layout=nchw8c", "blocked layout"},
           {layer + "type=u8 x.zero=-1", "x.zero=-1"},
           {layer + "type=u8 y.type=s8 y.zero=128", "the most is 127"},
           {layer + "type=u8 y.scale=0", "must be positive"},
           {layer + "type=u8 y.type=f32 y.scale=2", "y.scale"},
           {layer + "type=u8 y.type=s32 act=relu", "gives the sums"},
           {layer + "type=u8 residual.zero=1", "residual=1"},
           {layer + "y.type=u8", "type=u8 or type=s8"},
           {layer + "x.zero=1", "x.zero"},
           {"maxpool input=1x8x8 kernel=2 type=u8 x.zero=1", "only to avgpool"}})
    EXPECT_THAT(error_of([&] { parse_problem(text); }), HasSubstr(cause)) << text;
}

TEST(Integers, TheCanonicalSpellingIsKept) {
  for (int seed = 0; seed < 200; ++seed) {
    const std::string canonical = parse_problem(random_integer_problem(seed, 1e6))->canonical();
    EXPECT_EQ(parse_problem(canonical)->canonical(), canonical);
  }
}

TEST(Extensions, TheyAreNamedAndChecked) {
  Cpu plain{"plain", Isa::avx512}, rich = plain;
  rich.extensions = {Extensions::none, Extensions::none, extensions_of(Isa::avx512)};
  EXPECT_EQ(parse_options("", plain).isa, "avx512");
  EXPECT_EQ(parse_options("", rich).isa, "avx512+vnni+bf16");
  EXPECT_EQ(parse_options("isa=avx512+amx+bf16", rich).narrowed_to(ir::Scalar::u8).isa, "avx512+amx");
  EXPECT_THAT(error_of([&] { parse_options("isa=avx512+amx backend=llvm", rich); }), HasSubstr("needs backend=x86"));
  EXPECT_EQ(parse_options("isa=avx512", rich).isa, "avx512");
  EXPECT_EQ(parse_options("isa=avx512+bf16+vnni", rich).narrowed_to(ir::Scalar::s8).isa, "avx512+vnni");
  EXPECT_THAT(error_of([&] { parse_options("isa=avx2+vnni", rich); }, Fault::unsupported),
              HasSubstr("less than isa=avx2+vnni"));
  EXPECT_THAT(error_of([&] { parse_options("isa=avx2+bf16", rich); }), HasSubstr("the most is avx2+vnni"));
}

TEST(Extensions, TheDotProductOfBf16KeepsTheBound) {
  const bool is_native = host().runs(Isa::avx512) && includes(host().extensions[2], Extensions::bf16_dots);
  const std::vector<std::string> backends{"interpreter", is_native ? "x86" : "interpreter",
                                          is_native ? "llvm" : "interpreter"};
  int checked = 0;
  for (int seed = 0; seed < cases(90, 900) && !HasFailure(); ++seed) {
    Random random(seed);
    Checker checker(with_keys(random_problem(families[seed % 3], seed, 1e5), "type=bf16"),
                    "isa=avx512+bf16 threads=2 backend=" + random.among(backends));
    std::vector<Candidate> all = checker.candidates();
    std::erase_if(all, [](const Candidate& one) { return one.schedule.find("dot=1") == std::string::npos; });
    if (all.empty()) continue;
    checker.check(random.among(all).schedule);
    ++checked;
  }
  EXPECT_GE(checked, cases(90, 900) / 10);
}

TEST(Extensions, PairsComeFromUnfoldedWindows) {
  Checker("conv input=2x1x9x24 filters=8 kernel=6x8 pass=backward_filter type=bf16",
          "backend=interpreter isa=avx512+bf16 threads=1")
      .check(
          "im2col/direct:swapped=0,tile=12,vectors=1,taps=1,filters=8,channels=48,depth=1,rows=2,columns=17,parts=1,"
          "x_staged=0,y_staged=1,dot=1,tasks=1");
}

TEST(Extensions, AnUnpairedPixelMeetsNoOtherInput) {
  // The first tap never reads the last input.
  const auto problem = parse_problem("conv input=1x1x4 filters=1 kernel=2 type=bf16 pass=backward_filter");
  Options options = parse_options("backend=interpreter isa=avx512+bf16 threads=1");
  options.schedule =
      "direct:"
      "swapped=0,tile=1,vectors=1,taps=1,filters=1,channels=1,depth=1,rows=1,columns=3,parts=1,x_staged=1,y_staged=1,"
      "dot=1,tasks=1";
  const measure::Trial trial(specialize(*problem, options),
                             {{"x", {1, 2, 3, INFINITY}}, {"dy", {1, 1, 1}}, {"dw", {0, 0}}},
                             measure::GuardedMemory::Side::end);
  trial.run();
  EXPECT_THAT(trial.read("dw"), ::testing::ElementsAre(6, INFINITY));
}

}  // namespace
}  // namespace cj::test
