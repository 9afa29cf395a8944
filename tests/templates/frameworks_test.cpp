// The spellings that docs/frameworks.md gives for the conventions of other systems.
#include <cmath>

#include "templates/operators.h"
#include "tests/support.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

using measure::Array;
using ::testing::Each;
using ::testing::ElementsAre;

TEST(Deeplearning4j, ConvolutionModes) {
  const auto sums = [](const std::string& keys) {
    return run_on("conv input=1x1x6 filters=1 kernel=3 " + keys, {{"x", {1, 2, 3, 4, 5, 6}}, {"w", {1, 1, 1}}})["y"];
  };
  EXPECT_THAT(sums("stride=3 round=strict"), ElementsAre(6, 15));
  EXPECT_THAT(error_of([&] { sums("stride=2 round=strict"); }), HasSubstr("does not divide"));
  EXPECT_THAT(sums("stride=2"), ElementsAre(6, 12));
  EXPECT_THAT(sums("stride=2 pad=same"), ElementsAre(6, 12, 11));
  EXPECT_THAT(sums("dilation=2 pad=causal"), ElementsAre(1, 2, 4, 6, 9, 12));
}

TEST(Deeplearning4j, LrnDoesNotDivideAlpha) {
  const double alpha = 0.25;
  const Array y =
      run_on(fmt::format("lrn input=1x3x1x1 size=3 alpha={} beta=0.75 k=2", alpha * 3), {{"x", {1, 2, 3}}})["y"];
  EXPECT_NEAR(y[0], 1 / std::pow(2 + alpha * (1 + 4), 0.75), 1e-6);
  EXPECT_NEAR(y[1], 2 / std::pow(2 + alpha * (1 + 4 + 9), 0.75), 1e-6);
}

TEST(Deeplearning4j, SpatialDropoutDropsWholePlanes) {
  const Array y =
      run_on("dropout input=4x8x3x3 mask=4x8x1x1 layout=nhwc", {{"x", Array(288, 1)}, {"keep", {0.5}}})["y"];
  for (auto plane = y.begin(); plane != y.end(); plane += 9) EXPECT_THAT(Array(plane, plane + 9), Each(*plane));
  EXPECT_THAT(y, ::testing::IsSupersetOf({0.0, 2.0}));
}

TEST(Deeplearning4j, DropConnectMasksTheFilterAndItsGradientAlike) {
  const measure::Arrays given{{"x", Array(108, 3)}, {"dy", Array(108, 3)}, {"seed", {5}}, {"keep", {0.5}}};
  const Array w = run_on("dropout input=4x3x3x3 rescale=0", given)["y"];
  EXPECT_THAT(w, ::testing::AllOf(Each(::testing::AnyOf(0, 3)), ::testing::IsSupersetOf({0.0, 3.0})));
  EXPECT_EQ(run_on("dropout input=4x3x3x3 rescale=0 pass=backward", given)["dx"], w);
}

TEST(Deeplearning4j, AMaskShrinksByMaxPooling) {
  EXPECT_THAT(run_on("maxpool input=1x1x8 kernel=3 stride=2 pad=same", {{"x", {1, 1, 1, 0, 0, 0, 0, 0}}})["y"],
              ElementsAre(1, 1, 0, 0));
}

/// In the order of memory.
template <class Number>
std::vector<Number> convolved(const std::string& text, std::vector<Number> x, std::vector<Number> w) {
  const auto kernel = specialize(*parse_problem(text), parse_options(""));
  std::vector<Number> y(kernel->arguments[2].bytes() / sizeof(Number));
  kernel->execute(ir::Phase::run, std::array<void*, 4>{x.data(), w.data(), y.data()}.data());
  return y;
}

TEST(SystemMl, MatricesHaveAnImageInEachRow) {
  const Array x{1, 2, 3, 4, 0, 0, 0, 5}, w{1, 10, 100, 1000};
  const std::string text = "conv input=2x2x1x2 filters=2 kernel=1 type=f64";
  EXPECT_THAT(convolved(text, x, w), ElementsAre(31, 42, 3100, 4200, 0, 50, 0, 5000));
  EXPECT_EQ(run_on(text + " x.format=csr w.format=csr", {{"x", x}, {"w", w}})["y"], convolved(text, x, w));
}

TEST(Neon, TensorsHaveTheBatchLastAndFiltersTheirOutputs) {
  EXPECT_THAT(convolved<float>("conv input=2x2x1x2 filters=2 kernel=1x2 layout=chwn w.layout=ihwo",
                               {1, 5, 2, 6, 3, 7, 4, 8}, {1, 0, 10, 0, 100, 0, 1000, 1}),
              ElementsAre(4321, 8765, 4, 8));
}

}  // namespace
}  // namespace cj::test
