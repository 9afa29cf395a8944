#include <cmath>
#include <convjit/convjit.hpp>

#include "tests/support.h"

namespace convjit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(CppApi, DescriptorsSpellEveryKey) {
  const Kernel kernel(
      {.input = {2, 8, 9, 10},
       .filters = 4,
       .kernel = {3, 2},
       .stride = 2,
       .dilation = {2, 1},
       .pad = Sides{{2, 0}, 1},
       .round = Rounding::ceil,
       .groups = 2,
       .type = Type::f64,
       .layout = Layout::nhwc,
       .bias = true,
       .residual = true,
       .act = Activation::leaky_relu,
       .slope = 0.1,
       .accumulate = 0.5,
       .math = Math::strict,
       .constant_filter = true,
       .w_layout = FilterLayout::hwio,
       .x_layout = Strides{{1000, 100, 10, 1}},
       .residual_layout = Layout::nchw8c},
      {.backend = Backend::interpreter, .isa = Isa::avx512, .threads = 2, .schedule = "plain:terms=4,tasks=2"});
  EXPECT_EQ(kernel.problem(),
            "conv input=2x8x9x10 filters=4 kernel=3x2 stride=2 dilation=2x1 pad=2x0 groups=2 type=f64 layout=nhwc "
            "x.strides=1000x100x10x1 "
            "w.layout=hwio residual.layout=nchw8c bias=1 residual=1 act=leaky_relu slope=0.1 "
            "math=strict w.constant=1 accumulate=0.5");
  EXPECT_EQ(kernel.schedule(), "plain:terms=4,tasks=2");
  EXPECT_THAT(kernel.shape("y"), ElementsAre(2, 4, 5, 5));
}

TEST(CppApi, APrologueTakesItsOperands) {
  const Strides of_channels{{0, 1, 0}}, of_pixels{{0, 0, 1}}, one{{0, 0, 0}};
  const Kernel kernel({.input = {1, 2, 2},
                       .filters = 1,
                       .kernel = 1,
                       .prologue = "mul(x0,x1);add(t0,x2);sub(t1,x3);max(t2,x4)",
                       .x1_layout = of_channels,
                       .x2_layout = of_pixels,
                       .x3_layout = one,
                       .x4_layout = Layout::nhwc});
  EXPECT_THAT(kernel.shape("x1"), ElementsAre(1, 2, 1));
  const std::vector<float> x{1, 2, 3, 4}, w{1, 100}, x1{2, 3}, x2{10, 20}, x3{5}, x4{0, 0, 25, 0};
  std::vector<float> y(2);
  kernel.run({.x = x.data(),
              .w = w.data(),
              .y = y.data(),
              .x1 = x1.data(),
              .x2 = x2.data(),
              .x3 = x3.data(),
              .x4 = x4.data()});
  EXPECT_THAT(y, ElementsAre(7 + 1400, 25 + 2700));
  EXPECT_THAT(to_string(convjit::Options{.isa = convjit::Isa::sm_90a}), HasSubstr("isa=sm_90a"));
}

TEST(CppApi, DescriptorsSpellThe8BitKeys) {
  using convjit::Type;
  const convjit::Conv conv{.input = {1, 4, 8},
                           .filters = 2,
                           .kernel = 1,
                           .type = Type::u8,
                           .residual = true,
                           .y_type = Type::s8,
                           .x_zero = 1,
                           .y_zero = -2,
                           .residual_zero = 3,
                           .y_scale = 0.5,
                           .residual_scale = 4};
  const auto canonical = [](const std::string& text) { return std::string(Kernel(text).problem()); };
  EXPECT_EQ(canonical(to_string(conv)),
            canonical("conv input=1x4x8 filters=2 kernel=1 type=u8 residual=1 y.type=s8 x.zero=1 y.zero=-2 "
                      "residual.zero=3 y.scale=0.5 residual.scale=4"));
  EXPECT_EQ(canonical(to_string(convjit::Pool{
                .kind = convjit::Pooling::average, .input = {1, 4, 8}, .kernel = 2, .type = Type::s8, .x_zero = -7})),
            canonical("avgpool input=1x4x8 kernel=2 type=s8 x.zero=-7"));
  EXPECT_EQ(canonical(to_string(convjit::Pad{.input = {1, 4, 8}, .pad = 1, .type = Type::u8, .x_zero = 7})),
            canonical("pad input=1x4x8 pad=1 type=u8 x.zero=7"));
  EXPECT_EQ(to_string(convjit::Options{.isa = convjit::Isa::avx512,
                                       .extensions = {convjit::Extension::vnni, convjit::Extension::amx}}),
            "backend=auto isa=avx512+vnni+amx");
}

TEST(CppApi, DescriptorsSpellTheOtherOperatorsAndPasses) {
  EXPECT_EQ(Kernel({.input = {1, 2, 5},
                    .filters = 3,
                    .kernel = 2,
                    .stride = 2,
                    .transposed = true,
                    .output_pad = 1,
                    .pass = Pass::backward_filter,
                    .w_layout = FilterLayout::hwio,
                    .y_layout = Layout::nhwc})
                .problem(),
            "conv_transpose input=1x2x5 filters=3 kernel=2 stride=2 output_pad=1 pass=backward_filter dy.layout=nhwc "
            "dw.layout=hwio");
  EXPECT_EQ(
      Kernel(Pool{.kind = Pooling::lp,
                  .input = {1, 2, 9},
                  .kernel = 3,
                  .stride = 2,
                  .dilation = 2,
                  .pad = Padding::causal,
                  .p = 3,
                  .eps = 0.5,
                  .pass = Pass::backward,
                  .x_layout = Layout::nchw8c})
          .problem(),
      "lppool input=1x2x9 kernel=3 stride=2 dilation=2 pad=4:0 pass=backward layout=nchw8c dy.layout=nchw p=3 eps=0.5");
  EXPECT_EQ(Kernel(Pool{.kind = Pooling::average, .input = {1, 2, 9, 9}, .output = {2, 3}, .divisor = 1}).problem(),
            "avgpool input=1x2x9x9 output=2x3 divisor=1");
  EXPECT_EQ(Kernel(Reorder{.input = {1, 2, 9}, .y_layout = Layout::nhwc}).problem(),
            "reorder input=1x2x9 y.layout=nhwc");
}

TEST(CppApi, IndicesAreIntegersOrOpaqueBytes) {
  const Kernel flat(Pool{.input = {1, 2, 6}, .kernel = 2, .indices = Indices::flat});
  EXPECT_EQ(cj_argument_type(flat.handle(), 2), CJ_TYPE_I64);
  EXPECT_THAT(flat.shape("indices"), ElementsAre(1, 2, 3));
  const Kernel compact(Pool{.input = {1, 2, 6}, .kernel = 2, .indices = Indices::compact});
  EXPECT_EQ(cj_argument_type(compact.handle(), 2), CJ_TYPE_BYTES);
  EXPECT_THAT(compact.shape("indices"), ElementsAre(6));
}

TEST(CppApi, ComputesAKnownResultWithTheResidualInPlace) {
  const Kernel kernel({.input = {1, 1, 4},
                       .filters = 1,
                       .kernel = 3,
                       .pad = 1,
                       .bias = true,
                       .residual = true,
                       .act = Activation::relu,
                       .constant_filter = true});
  const std::vector<float> x{1, 2, 3, 4}, w{1, 10, 100}, bias{0.5};
  std::vector<float> y{1000, -1000, 0, 0};
  const Buffer packed = kernel.prepare({.w = w.data()});
  kernel.run({.x = x.data(), .bias = bias.data(), .residual = y.data(), .y = y.data(), .packed = packed.data()});
  EXPECT_THAT(y, ElementsAre(1210.5, 0, 432.5, 43.5));
}

TEST(CppApi, NanPassesThroughEveryActivation) {
  for (int act = 0; act <= static_cast<int>(Activation::gelu); ++act) {
    const std::vector<float> x(40, NAN), w{1};
    std::vector<float> y(40);
    Kernel({.input = {1, 1, 40}, .filters = 1, .kernel = 1, .act = static_cast<Activation>(act)})
        .run({.x = x.data(), .w = w.data(), .y = y.data()});
    EXPECT_THAT(y, ::testing::Each(::testing::IsNan())) << act;
  }
}

TEST(CppApi, FailuresAreExceptions) {
  EXPECT_THAT([] { Kernel({.input = {1, 3, 8}, .filters = 4, .kernel = 3, .stride = 0}); },
              ThrowsMessage<Error>(HasSubstr("stride=0")));
  const Kernel kernel({.input = {1, 1, 1}, .filters = 1, .kernel = 1});
  float number = 0;
  EXPECT_THAT([&] { kernel.run({.x = &number}); }, ThrowsMessage<Error>(HasSubstr("'w' is null")));
  EXPECT_THAT([&] { kernel.run({.bias = &number}); }, ThrowsMessage<Error>(HasSubstr("no argument 'bias'")));
}

}  // namespace
}  // namespace convjit
