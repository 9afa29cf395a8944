#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

#include "runtime/host/files.h"
#include "runtime/tools/lists/problem_list.h"
#include "templates/operators.h"
#include "tests/templates/checker.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

TEST(EdgeCases, EveryCandidateMatchesTheReference) {
  const auto list = parse_problem_list(read_file(SOURCE_DIR "/tests/templates/edge_cases.txt"), "list", "");
  EXPECT_GE(list.size(), 18U);
  for (const ListedProblem& listed : list) {
    for (const std::string& isa : native_isas())
      Checker(listed.problem->canonical(), "threads=2 isa=" + isa).check_all();
  }
}

TEST(EdgeCases, AverageDivisors) {
  const auto average = [](const std::string& keys) {
    return run_on("avgpool input=1x1x3 kernel=2 " + keys, {{"x", {2, 4, 6}}})["y"];
  };
  EXPECT_THAT(average("round=ceil divisor=padded"), ElementsAre(3, 6));
  EXPECT_THAT(average("round=ceil divisor=kernel"), ElementsAre(3, 3));
  EXPECT_THAT(average("pad=0:1 divisor=padded"), ElementsAre(3, 3));
  EXPECT_THAT(average("pad=2:1"), ElementsAre(0, 3, 6));
  EXPECT_THAT(average("pad=0:1 divisor=1"), ElementsAre(6, 6));
}

TEST(EdgeCases, AdaptiveBinsAreComputedInIntegers) {
  measure::Array x(21);
  std::iota(x.begin(), x.end(), 0);
  measure::Arrays results = run_on("maxpool input=1x1x21 output=7 indices=flat", {{"x", x}});
  EXPECT_THAT(results["y"], ElementsAre(2, 5, 8, 11, 14, 17, 20));
  EXPECT_EQ(results["indices"], results["y"]);
  EXPECT_THAT(run_on("avgpool input=1x1x2 output=3", {{"x", {2, 4}}})["y"], ElementsAre(2, 3, 4));
}

TEST(EdgeCases, TheFirstMaximumAndTheLastNanWin) {
  const measure::Array x{1, 7, 7, NAN, INFINITY, NAN, -INFINITY, -INFINITY, -INFINITY};
  measure::Arrays results = run_on("maxpool input=1x1x9 kernel=3 pad=0:3 indices=flat", {{"x", x}});
  EXPECT_THAT(results["y"], ElementsAre(7, ::testing::IsNan(), -INFINITY, -INFINITY));
  EXPECT_THAT(results["indices"], ElementsAre(1, 5, 6, -1));
  EXPECT_THAT(run_on("maxpool input=1x1x9 kernel=3 pad=0:3 pass=backward", {{"x", x}, {"dy", {1, 2, 3, 4}}})["dx"],
              ElementsAre(0, 1, 0, 0, 0, 2, 3, 0, 0));
}

TEST(EdgeCases, StrayIndicesAreIgnored) {
  const measure::Arrays given{{"dy", {1, 2, 3, 4, 5}}, {"indices", {-0x1p63, 5, 0x1p32 + 1, 4, -1}}};
  EXPECT_THAT(run_on("maxpool input=1x1x5 kernel=1 indices=flat pass=backward", given)["dx"],
              ElementsAre(0, 0, 0, 0, 4));
  EXPECT_THAT(run_on("maxpool input=1x1x3 kernel=2 pad=1:0 indices=compact pass=backward",
                     {{"dy", {1, 2}}, {"indices", {0, 255}}})["dx"],
              Each(0));
}

TEST(EdgeCases, FlatIndicesMayPileUpOnOnePosition) {
  constexpr size_t count = 3'000'000;
  const measure::Arrays given{{"dy", measure::Array(count, 0.1)}, {"indices", measure::Array(count, 0)}};
  EXPECT_NEAR(run_on("maxpool input=1x1x3000000 kernel=1 indices=flat pass=backward", given)["dx"][0], 300000, 1);
}

TEST(EdgeCases, AWindowOfZerosHasNoGradient) {
  for (const std::string p : {"1", "2", "2.5", "9"}) {
    EXPECT_THAT(
        run_on("lppool input=1x1x4 kernel=2 pass=backward p=" + p, {{"x", {0, 0, 0, -2}}, {"dy", {5, 3}}})["dx"],
        ElementsAre(0, 0, 0, ::testing::DoubleNear(-3, 1e-5)));
  }
}

TEST(EdgeCases, AnEmptyBatchGivesAZeroFilterGradient) {
  const std::string problem = "conv input=0x3x5x5 filters=2 kernel=3 pass=backward_filter bias=1";
  measure::Arrays results = run_on(problem, {});
  EXPECT_THAT(results["dw"], ::testing::AllOf(::testing::SizeIs(54), Each(0)));
  EXPECT_THAT(results["dbias"], ElementsAre(0, 0));
  EXPECT_THAT(run_on(problem + " accumulate=2", {{"dbias", {1, 3}}})["dbias"], ElementsAre(2, 6));
}

TEST(EdgeCases, TransposedConvolutionSpreadsEachInput) {
  EXPECT_THAT(run_on("conv_transpose input=1x1x2 filters=1 kernel=3 stride=2 output_pad=1 bias=1",
                     {{"x", {1, 10}}, {"w", {1, 2, 3}}, {"bias", {100}}})["y"],
              ElementsAre(101, 102, 113, 120, 130, 100));
}

void run_pointers(const std::string& problem, std::vector<void*> pointers) {
  pointers.push_back(nullptr);
  specialize(*parse_problem(problem), parse_options("threads=1"))->execute(ir::Phase::run, pointers.data());
}

// Pages that are only read all share the system's page of zeros, so these need little memory.
TEST(EdgeCases, InputsMayHaveMoreThanTwoBillionElements) {
  constexpr int64_t width = (int64_t{1} << 31) + 64;
  const measure::GuardedMemory memory(width * sizeof(float), sizeof(float), measure::GuardedMemory::Side::end);
  auto* const x = reinterpret_cast<float*>(memory.data());
  madvise(memory.data() - reinterpret_cast<std::uintptr_t>(x) % 4096, width * sizeof(float), MADV_HUGEPAGE);
  x[width - 3] = 5;
  std::array<float, 64> y{};
  std::array<int64_t, 2> indices{};
  run_pointers(fmt::format("maxpool input=1x1x{} kernel=64 stride={} indices=flat", width, width - 64),
               {x, y.data(), indices.data()});
  EXPECT_THAT(indices, ElementsAre(0, width - 3));
  run_pointers(fmt::format("avgpool input=1x64x{} output=1 divisor=1 layout=nhwc", width / 64), {x, y.data()});
  EXPECT_EQ(y[61], 5);
  run_pointers(
      fmt::format("conv input=1x64x{} filters=64 groups=64 kernel=1 layout=nhwc pass=backward_filter", width / 64),
      {x, x, y.data()});
  EXPECT_EQ(y[61], 25);
  EXPECT_EQ(y[60], 0);
}

// The first 2^31 elements are one piece of memory, mapped again and again.
TEST(EdgeCases, OutputsMayHaveMoreThanTwoBillionElements) {
  constexpr int64_t shared = int64_t{1} << 31, width = shared + 1024, piece = 1 << 20;
  const measure::GuardedMemory memory(width * sizeof(float), sizeof(float), measure::GuardedMemory::Side::end);
  auto* const y = reinterpret_cast<float*>(memory.data());
  const int file = memfd_create("piece", 0);
  ASSERT_EQ(ftruncate(file, piece * sizeof(float)), 0);
  for (int64_t first = 0; first < shared; first += piece) {
    ASSERT_NE(
        mmap(y + first, piece * sizeof(float), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0),
        MAP_FAILED);
  }
  close(file);
  const std::span last(y + shared, y + width);
  std::vector<float> values(64, 3);
  run_pointers(fmt::format("conv input=1x1x{} x.strides=0x0x0 filters=64 kernel=1 layout=nhwc", width / 64),
               {values.data(), values.data(), y});
  EXPECT_THAT(last, Each(9));
  run_pointers(fmt::format("avgpool input=1x64x{} output=1 divisor=1 layout=nhwc pass=backward", width / 64),
               {values.data(), y});
  EXPECT_THAT(last, Each(3));
}

}  // namespace
}  // namespace cj::test
