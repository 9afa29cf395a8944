// The layers that random problems seldom reach: those that solvers rewrite, and those that Winograd's method cuts up.
#include "tests/templates/checker.h"

namespace cj::test {
namespace {

using Variations = std::array<const char*, 4>;
constexpr Variations layouts{"layout=nchw", "layout=nhwc accumulate=0.5", "layout=nchw8c type=f64",
                             "layout=nhwc type=bf16"};
constexpr Variations planar{"", "accumulate=0.5", "type=f64", "type=f16"};

/// Checks some of the plans whose schedules hold `name`.
void check_plans(const std::string& problem, std::string_view name, const Variations& variations = layouts) {
  const std::vector<std::string> isas = native_isas();
  for (size_t i = 0; const char* keys : variations) {
    Checker checker(fmt::format("{} {}", problem, keys),
                    fmt::format("threads={} isa={}", 1 + i % 3, isas[i % isas.size()]));
    ++i;
    std::vector<Candidate> plans = checker.candidates();
    std::erase_if(plans, [&](const Candidate& one) { return one.schedule.find(name) == std::string::npos; });
    ASSERT_FALSE(plans.empty()) << problem << ' ' << keys;
    for (size_t rank = 0; rank < plans.size(); rank += cases(1 + static_cast<int>(plans.size()) / 3, 1))
      checker.check(plans[rank].schedule);
  }
}

TEST(Rewrites, WinogradTakesDilatedDeepAndLongKernels) {
  for (const char* layer :
       {"input=2x9x21x26 kernel=3 dilation=2x3 pad=2x3", "input=1x8x70 kernel=3 dilation=9 pad=4:9",
        "input=2x10x5x9x11 kernel=3 pad=1", "input=1x8x9x7x8 kernel=2x3x3 stride=2x1x1 dilation=3x1x1 pad=4x1x1",
        "input=2x17x200 kernel=11 dilation=5 pad=25", "input=1x8x150 kernel=41 stride=2 pad=20",
        "input=1x8x19x23 kernel=9x10 pad=4x2"}) {
    for (const char* pass : {"forward bias=1 act=relu w.constant=1", "backward_data", "backward_filter"})
      check_plans(fmt::format("conv {} filters=9 pass={}", layer, pass), "winograd");
  }
}

TEST(Rewrites, RegionsLeaveOutThePadding) {
  for (const char* layer :
       {"input=2x6x11x13 kernel=3 dilation=14 pad=14", "input=1x6x17x19 kernel=3 dilation=7x12 pad=7x12 groups=2",
        "input=1x3x20x7 kernel=24 stride=1x2 pad=11", "input=1x4x5x6x7 kernel=3 dilation=5 pad=5",
        "input=3x2x9 kernel=2 dilation=20 pad=25:14"}) {
    for (const char* pass : {"forward bias=1 residual=1 w.constant=1", "backward_data", "backward_filter bias=1"})
      check_plans(fmt::format("conv {} filters=10 pass={}", layer, pass), "regions/");
  }
}

TEST(Rewrites, Col2imTakesLongStridesAndWholeAxes) {
  for (const char* layer :
       {"conv input=2x1x9x30 filters=7 kernel=4x30", "conv input=2x4x12x25 filters=8 groups=4 kernel=12x3 pad=0x1",
        "conv input=1x3x70x66 filters=9 kernel=33 stride=33",
        "conv input=1x5x9000 filters=6 kernel=80 stride=20 pad=39",
        "conv input=1x140x13x14 filters=6 groups=2 kernel=4 stride=3 dilation=2 pad=3 w.layout=ohwi",
        "conv input=1x2x9x10x11 filters=5 kernel=2 stride=4 w.layout=hwio"})
    check_plans(fmt::format("{} pass=backward_data", layer), "col2im/");
  check_plans(
      "conv_transpose input=2x6x3x4 filters=9 kernel=40 stride=20 pad=10 output_pad=13 bias=1 act=tanh w.constant=1",
      "col2im/");
}

TEST(Rewrites, Im2colTakesTheGradientsOfLargeKernels) {
  for (const char* layer : {"input=2x3x70x66 kernel=11 stride=11", "input=1x2x3000 kernel=80 stride=20 pad=39 groups=2",
                            "input=2x2x19x45 kernel=5 dilation=2 pad=3 dw.layout=ohwi"})
    check_plans(fmt::format("conv {} filters=10 pass=backward_filter", layer), "im2col/");
}

TEST(Rewrites, AnAxisThatTheKernelSpansIsFoldedIntoChannels) {
  for (const char* layer :
       {"conv input=2x1x9x11x19 filters=3 kernel=3x2x19 pad=1x0x0 pass=backward_data",
        "conv input=2x3x12x20 filters=20 kernel=12x5 stride=3x2 pad=0x2 pass=backward_data layout=nhwc",
        "conv input=1x7x8x9 filters=16 kernel=8x9 pass=backward_data w.constant=1",
        "conv_transpose input=2x16x21x1 filters=2 kernel=3x17 bias=1 residual=1 act=relu"})
    check_plans(layer, "folded/", planar);
}

TEST(Rewrites, AxesThatAdjoinTheChannelsAreAllFolded) {
  for (const char* layer : {"conv input=5x1x6x7 filters=20 kernel=6x7 pass=backward_data",
                            "conv input=3x20x3x5 filters=9 kernel=3x5 pass=backward_data w.constant=1",
                            "conv input=3x20x3x5 filters=9 kernel=3x5 pass=backward_data layout=nhwc w.layout=ohwi",
                            "conv_transpose input=4x16x1x1 filters=1 kernel=4x5 bias=1 residual=1 act=relu",
                            "conv_transpose input=4x16x1x1 filters=10 kernel=4 residual=1"})
    check_plans(layer, "folded/folded/", planar);
}

TEST(Rewrites, ManyPhasesAreMerged) {
  for (const char* layer : {"conv input=2x3x50x70 filters=2 kernel=40x60 stride=10x20 pad=19x29 pass=backward_data",
                            "conv input=1x20x40x45 filters=3 kernel=33x40 stride=16x19 pad=9 pass=backward_data",
                            "conv input=1x2x17 filters=5 kernel=50 stride=24 pad=20 pass=backward_data",
                            "conv_transpose input=1x4x3x2 filters=18 kernel=36 stride=18 pad=5 bias=1 act=relu"})
    check_plans(layer, "merged/");
}

TEST(Rewrites, ATileLoopsOverAnInputThatIsShorterThanTheKernel) {
  check_plans("conv input=2x20x9x14x30 filters=5 kernel=8x14x3 pass=backward_data", "direct");
}

TEST(Rewrites, CompactIndicesAreScattered) {
  for (const char* layer :
       {"input=1x1x6x8x700 kernel=2", "input=2x3x21x45 kernel=3 stride=2 pad=1 round=ceil",
        "input=1x1x900 kernel=4 stride=1 dilation=3 pad=2", "input=2x9x9x10x11 kernel=7 stride=2 pad=3",
        "input=1x2x5x9 kernel=2 stride=1 dilation=7 pad=4", "input=1x3x50x37 output=3x2",
        "input=2x20x1x7 kernel=3 stride=1 pad=1"})
    check_plans(fmt::format("maxpool {} indices=compact pass=backward", layer), "scatter");
}

TEST(Rewrites, AnAverageSpreadsItsGradientAlongRows) {
  for (const char* layer :
       {"input=2x1x79x83 output=2", "input=1x3x9x20x45 output=2x3x4",
        "input=2x3x21x45 kernel=3x11 stride=2x5 pad=1x7 round=ceil divisor=padded",
        "input=1x2x9x30 kernel=2x4 stride=3 dilation=4x1 pad=3x5", "input=1x1x99 kernel=9 divisor=3",
        "input=1x1x50x50 kernel=16 pad=2 round=ceil divisor=kernel"})
    check_plans(fmt::format("avgpool {} pass=backward", layer), "scatter", planar);
}

TEST(Rewrites, AWindowThatIsOneRunIsSummedAlongIt) {
  for (const char* layer :
       {"input=2x19x393 output=1", "input=3x5x7x7 output=1 divisor=2", "input=1x2x300x310 output=2x1",
        "input=2x3x4x90 kernel=1x3 stride=2", "input=1x2x6x5x8 kernel=2x5x8 stride=1"})
    check_plans(fmt::format("avgpool {}", layer), "runs", planar);
}

TEST(Rewrites, FewPlanesArePooledAlongTheirRows) {
  for (const char* layer :
       {"maxpool input=2x3x700 kernel=3 stride=1 pad=1 indices=compact",
        "maxpool input=1x1x7x9x61 kernel=7 stride=2 pad=3 round=ceil indices=compact",
        "maxpool input=3x1x20x64 kernel=2 layout=nhwc", "avgpool input=1x3x21x45 kernel=3x5 stride=2x1 pad=1x2",
        "avgpool input=2x2x12x90 output=5x30",
        "avgpool input=1x2x10x61 kernel=3 stride=2 pad=1 round=ceil divisor=padded",
        "avgpool input=1x2x60 kernel=5 stride=2 pad=2 round=ceil divisor=kernel",
        "lppool input=2x3x90 kernel=3 stride=1 dilation=2"})
    check_plans(layer, "columns/", planar);
}

TEST(Rewrites, ManyThreadsAddTheirPartsInSlices) {
  Checker checker("conv input=8x24x40x40 filters=20 kernel=3 pad=1 pass=backward_filter accumulate=2", "threads=12");
  checker.check(
      "direct:tile=4,vectors=1,taps=1,filters=16,channels=24,depth=1,rows=5,columns=40,parts=6,x_staged=1,y_staged=1,"
      "tasks=12");
}

}  // namespace
}  // namespace cj::test
