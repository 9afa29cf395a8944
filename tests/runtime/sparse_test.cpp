// Sparse operands as callers give them.
#include <cmath>
#include <numeric>

#include "tests/runtime/throws.h"

namespace cj::test {
namespace {

using ::testing::ElementsAre;

struct Matrix {
  convjit::Csr csr() const { return {offsets.data(), columns.data(), values.data()}; }

  std::vector<std::int64_t> offsets;
  std::vector<std::int32_t> columns;
  std::vector<float> values = std::vector<float>(columns.size(), 1);
};

TEST(SparseArguments, AreThreeOfWhichTwoHaveNoSize) {
  const convjit::Kernel kernel(
      {.input = {2, 3, 4}, .filters = 1, .kernel = 1, .x_layout = convjit::Format::csr, .count_nonzeros = true});
  std::string all;
  for (int i = 0; i + 1 < cj_argument_count(kernel.handle()); ++i) {
    all += fmt::format("{} {} {}, ", cj_argument_name(kernel.handle(), i),
                       static_cast<int>(cj_argument_type(kernel.handle(), i)), cj_argument_bytes(kernel.handle(), i));
  }
  EXPECT_EQ(all, "x.offsets 4 24, x.columns 7 0, x.values 2 0, w 2 12, y 2 32, nonzeros 4 8, ");
}

TEST(SparseArguments, AFaultyPatternNamesItsRowAndWritesNothing) {
  const convjit::Kernel pool("maxpool input=3x1x4 kernel=4 x.format=csr"),
      conv("conv input=1x4x1 filters=3 kernel=1 w.format=csr w.constant=1");
  std::vector<float> y(3, 7);
  for (const auto& [matrix, message] : std::vector<std::pair<Matrix, std::string>>{
           {{{1, 1, 1, 1}, {0}}, "row 0 starts at 1"},
           {{{0, 2, 1, 2}, {0, 1}}, "they decrease in row 1"},
           {{{0, 0, 0, INT64_MIN}, {}}, "they decrease in row 2"},
           {{{0, 0, INT64_MAX, 1}, {0}}, "row 1 has 9223372036854775807 entries"},
           {{{0, 1, 3, 3}, {3, 2, 1}}, "in row 1, column 1 follows 2"},
           {{{0, 0, 0, 2}, {2, 2}}, "in row 2, column 2 is repeated"},
           {{{0, 1, 1, 1}, {4}}, "in row 0, column 4 is outside 0 to 3"},
           {{{0, 0, 1, 1}, {-1}}, "in row 1, column -1 is outside"},
           {{{0, 0, 1, 1}, {}}, ".columns' is null"}}) {
    const convjit::Csr csr = matrix.csr();
    EXPECT_THAT([&] { pool.run({.x_csr = csr, .y = y.data()}); }, throws(message));
    EXPECT_THAT([&] { conv.prepare({.w_csr = csr}); }, throws(message));
  }
  EXPECT_THAT(y, ElementsAre(7, 7, 7));
  pool.run({.x_csr = Matrix{{0, 0, 0, 0}, {}}.csr(), .y = y.data()});
  EXPECT_THAT(y, ElementsAre(0, 0, 0));
  EXPECT_FALSE(std::signbit(y[0]));
  Matrix one{{0, 0, 0, 1}, {0}};
  EXPECT_THAT([&] { pool.run({.x_csr = one.csr(), .y = one.columns.data()}); }, throws("'x.columns' and 'y' overlap"));
}

TEST(SparseArguments, AFaultIsFoundAnywhereInALongRow) {
  constexpr int width = 200;
  const convjit::Kernel pool("maxpool input=1x1x200 output=1 x.format=csr");
  float y = 0;
  for (int place = 1; place < width; ++place) {
    Matrix matrix{{0, width}, std::vector<std::int32_t>(width)};
    std::iota(matrix.columns.begin(), matrix.columns.end(), 0);
    --matrix.columns[place];
    EXPECT_THAT([&] { pool.run({.x_csr = matrix.csr(), .y = &y}); },
                throws(fmt::format("column {} is repeated", place - 1)));
  }
}

TEST(SparseArguments, AStoredZeroIsStillAFactor) {
  const convjit::Kernel kernel("conv input=1x2x256 filters=2 kernel=1 w.format=csr",
                               "schedule=sparse:piece=4096,pruned=1000000,tasks=1");
  const std::vector<float> x(512, INFINITY);
  std::vector<float> y(512);
  kernel.run({.x = x.data(), .w_csr = Matrix{{0, 1, 2}, {0, 1}, {0.0F, -0.0F}}.csr(), .y = y.data()});
  EXPECT_THAT(y, ::testing::Each(::testing::IsNan()));
}

TEST(SparseArguments, TheDensityChoosesTheRoute) {
  const convjit::Kernel kernel("conv input=1x32x16x16 filters=64 kernel=5 x.format=csr", "threads=1");
  const std::vector<float> w(kernel.bytes("w") / sizeof(float), 1);
  convjit::Buffer y(kernel.bytes("y"));
  convjit::reset_statistics();
  convjit::enable_statistics();
  for (const int entries : {0, 10, 32 * 16 * 16}) {
    Matrix x{{0, entries}, std::vector<std::int32_t>(entries)};
    std::iota(x.columns.begin(), x.columns.end(), 0);
    kernel.run({.w = w.data(), .x_csr = x.csr(), .y = y.data()});
  }
  convjit::enable_statistics(false);
  EXPECT_EQ(convjit::statistics()->kernels[0]->sparse_calls, 2U);
  EXPECT_EQ(convjit::statistics()->kernels[0]->dense_calls, 1U);
}

}  // namespace
}  // namespace cj::test
