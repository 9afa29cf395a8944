#include "templates/conv/winograd/toom_cook.h"

#include <cmath>

#include "tests/support.h"

namespace cj::test {
namespace {

std::vector<double> mapped(const conv::LinearMap& map, std::vector<double> slots) {
  EXPECT_EQ(std::ssize(slots), map.inputs);
  for (const conv::LinearMap::Step& step : map.steps) {
    double sum = 0;
    for (const auto& [slot, coefficient] : step) sum += coefficient * slots.at(slot);
    slots.push_back(sum);
  }
  std::vector<double> outputs(map.outputs.size());
  std::ranges::transform(map.outputs, outputs.begin(), [&](int slot) { return slots.at(slot); });
  return outputs;
}

void expect_correlation(int64_t outputs, int64_t kernel, int64_t stride) {
  std::vector<double> x((outputs - 1) * stride + kernel), w(kernel);
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(i * i + 1);
  for (size_t i = 0; i < w.size(); ++i) w[i] = std::cos(3 * i);
  const conv::Algorithm& algorithm = conv::toom_cook(outputs, kernel, stride);
  std::vector<double> products = mapped(algorithm.input, x);
  std::ranges::transform(products, mapped(algorithm.filter, w), products.begin(), std::multiplies());
  const std::vector<double> y = mapped(algorithm.output, products);
  for (int64_t i = 0; i < outputs; ++i) {
    double wanted = 0;
    for (int64_t tap = 0; tap < kernel; ++tap) wanted += x[i * stride + tap] * w[tap];
    EXPECT_NEAR(y.at(i), wanted, 1e-13) << outputs << " outputs, kernel " << kernel << ", stride " << stride;
  }
}

TEST(ToomCook, EveryAlgorithmCorrelates) {
  for (int64_t stride = 1; stride <= 2; ++stride) {
    for (int64_t kernel = stride; kernel <= 16; ++kernel) {
      for (int64_t outputs = 1; conv::points_per_phase(outputs, kernel, stride) <= conv::max_points_per_phase;
           ++outputs) {
        expect_correlation(outputs, kernel, stride);
      }
    }
  }
}

TEST(ToomCook, FourOutputsOfThreeTapsTakeSixProducts) {
  const conv::Algorithm& algorithm = conv::toom_cook(4, 3, 1);
  EXPECT_EQ(algorithm.points(), 6);
  EXPECT_EQ(algorithm.input.operations(), 12);
}

}  // namespace
}  // namespace cj::test
