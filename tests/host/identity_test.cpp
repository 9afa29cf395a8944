// Which problems share a kernel, and which kernels a filter.
#include <set>

#include "runtime/tools/lists/problem_list.h"
#include "templates/operators.h"
#include "tests/host/layer.h"
#include "tests/runtime/throws.h"

namespace cj::test {
namespace {

constexpr std::string_view common_changes =
    "input=3x4x9x9 input=2x8x9x9 input=2x4x10x9 input=2x4x9x10 input=2x4x81 input=2x4x1x9x9 "
    "pass=backward pass=backward_data pass=backward_filter type=f64 type=f16 type=bf16 "
    "layout=nhwc layout=chwn layout=nchw8c layout=nchw16c accumulate=1 accumulate=1.0000001 count_nonzeros=1 "
    "x.layout=nhwc x.strides=9000x900x30x1 x.format=csr y.layout=nhwc y.strides=9000x900x30x1 "
    "dx.layout=nhwc dx.strides=9000x900x30x1 dy.layout=nhwc dy.strides=9000x900x30x1 dy.format=csr "
    "residual.layout=nhwc residual.strides=9000x900x30x1 "
    "w.layout=ohwi w.strides=9000x900x30x1 w.format=csr dw.layout=ohwi dw.strides=9000x900x30x1 "
    "filters=8 kernel=2x4 kernel=4x2 stride=3 stride=2x1 dilation=2 pad=2 pad=1:3 pad=3:1 pad=0x1 round=ceil "
    "output_pad=1 groups=2 bias=1 residual=1 act=relu act=gelu slope=0.5 slope=0.50000001 math=strict math=tf32 "
    "w.constant=1 output=3 output=3x4 indices=flat indices=compact divisor=kernel divisor=2 p=3 eps=0.5 "
    "size=4 alpha=1 beta=1 k=2 slopes=1x1x1x1 axes=1 mask=2x4x1x1 rescale=0 "
    "type=u8 type=s8 y.type=s8 y.type=f32 x.zero=1 y.zero=1 y.scale=2 y.scale=2.000001 residual.zero=1 "
    "residual.scale=2 prologue=relu(x0) prologue=add(x0,1) prologue=add(x0,1.000001) "
    "x1.layout=nhwc x1.strides=0x1x0x0 x2.layout=nhwc x2.strides=0x1x0x0 "
    "x3.layout=nhwc x3.strides=0x1x0x0 x4.layout=nhwc x4.strides=0x1x0x0";

/// The keys that an operator knows, as its error lists them.
std::set<std::string> keys_of(const std::string& problem) {
  const std::string message = error_of([&] { parse_problem(problem + " unheard_of=1"); });
  std::set<std::string> keys;
  for (const std::string_view key : split(std::string_view(message).substr(message.find("one of") + 6), ','))
    keys.emplace(key.substr(1));
  return keys;
}

TEST(Identity, ProblemsThatDifferInOneKeyNeverShareAKernel) {
  // These have only one value.
  std::set<std::string> changed{"y.format",  "dx.format", "dw.format", "residual.format",
                                "x1.format", "x2.format", "x3.format", "x4.format"},
      known;
  for (const std::string own :
       {"conv filters=4 kernel=2 stride=2", "conv filters=4 kernel=2 stride=2 residual=1 act=leaky_relu",
        "conv filters=4 kernel=2 stride=2 pass=backward_filter", "conv_transpose filters=4 kernel=2 stride=2",
        "maxpool kernel=2 stride=2", "avgpool kernel=2 stride=2 pass=backward",
        "lppool kernel=2 stride=2 pass=backward", "maxpool output=2", "reorder", "pad", "lrn size=3", "prelu", "l2norm",
        "dropout", "conv filters=4 kernel=2 stride=2 residual=1 type=u8", "avgpool kernel=2 stride=2 type=s8",
        "pad pad=1 type=u8", "conv filters=4 kernel=2 stride=2 prologue=where(x0,x1,x2);where(t0,x3,x4)"}) {
    const std::string base = own + " input=2x4x9x9";
    known.merge(keys_of(base));
    std::vector kernels{convjit::Kernel(base)};
    std::map<const void*, std::string_view> changes{{kernels[0].problem().data(), "none"}};
    for (const std::string_view change : split_words(common_changes)) {
      if (std::ranges::count(split_words(base), change) > 0) continue;
      try {
        kernels.emplace_back(with_keys(base, change));
      } catch (const convjit::Error&) {
        continue;  // the key is not for this problem
      }
      changed.emplace(change.substr(0, change.find('=')));
      // The text belongs to the kernel, so its address tells them apart.
      const auto [other, is_new] = changes.emplace(kernels.back().problem().data(), change);
      EXPECT_TRUE(is_new) << base << ": " << change << " and " << other->second;
    }
  }
  EXPECT_EQ(changed, known);
}

TEST(Identity, OptionsThatDifferInOneKeyNeverShareAKernel) {
  std::vector<convjit::Kernel> kernels;
  std::set<const void*> distinct;
  for (const char* change : {"", "backend=llvm", "backend=interpreter", "isa=x86-64", "cpu=zen2", "threads=2",
                             "schedule=plain:terms=8,tasks=1", "fallback=0"}) {
    kernels.emplace_back("conv input=1x1x4 filters=1 kernel=1", with_keys("threads=1 fallback=1", change));
    EXPECT_TRUE(distinct.insert(kernels.back().problem().data()).second) << change;
  }
}

TEST(Identity, AChangeToTheFilterTakesEffectUnlessItIsConstant) {
  for (const bool is_constant : {false, true}) {
    Layer layer("threads=2", fmt::format("conv input=1x32x30x30 filters=32 kernel=3 w.constant={:d}", is_constant));
    const std::vector<float> before = layer.run();
    std::vector<float> doubled = before;
    for (float& y : doubled) y *= 2;
    for (float& w : std::span(static_cast<float*>(layer["w"]), layer.kernel.bytes("w") / sizeof(float))) w *= 2;
    EXPECT_NE(before, doubled);
    EXPECT_EQ(layer.run(), is_constant ? before : doubled);
    ASSERT_EQ(cj_prepare(layer.kernel.handle(), layer.pointers.data(), nullptr), CJ_SUCCESS);
    EXPECT_EQ(layer.run(), doubled);
  }
}

TEST(Identity, APackedFilterOfAnotherScheduleIsRefused) {
  const Layer layer("threads=1");
  const auto refusal = ::testing::StartsWith("the argument 'packed' was prepared for another schedule");
  EXPECT_THAT(layer.refusal("packed", Layer("threads=1 schedule=plain:terms=9,tasks=1")["packed"]), refusal);
  const std::string schedule = fmt::format("threads=1 schedule={}", layer.kernel.schedule());
  EXPECT_THAT(layer.refusal("packed", Layer(schedule, with_keys(Layer::usual, "filters=64"))["packed"]), refusal);
  EXPECT_EQ(layer.refusal("packed", Layer(schedule, with_keys(Layer::usual, "act=relu"))["packed"]), "(accepted)");
  alignas(64) std::array<char, 64> unprepared{};
  EXPECT_THAT(layer.refusal("packed", unprepared.data()), refusal);
}

}  // namespace
}  // namespace cj::test
