#include <cmath>

#include "tests/runtime/allocations.h"
#include "tests/runtime/throws.h"

namespace cj::test {
namespace {

using convjit::Workspace;
using ::testing::Each;

TEST(Workspace, LearnsItsSizeInTheFirstScope) {
  Workspace workspace("activations");
  const convjit::Kernel kernel("conv input=1x16x20x20 filters=16 kernel=3 pad=1", "threads=1");
  const cj_execution how{.size = sizeof how, .workspace = workspace.handle()};
  const auto iterate = [&] {
    const Workspace::Scope outer(workspace);
    const std::span<float> x = workspace.allocate<float>(6400), w = workspace.allocate<float>(2304);
    std::ranges::fill(x, 1.0F);
    std::ranges::fill(w, 1.0F);
    for (int layer = 0; layer < 3; ++layer) {
      const Workspace::Scope inner(workspace);
      const std::span<float> y = workspace.allocate<float>(6401);
      kernel.run({.x = x.data(), .w = w.data(), .y = y.data()}, &how);
      EXPECT_NEAR(y[0], 64, 1e-2);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(y.data()) % 64, 0U);
    }
  };
  iterate();
  EXPECT_EQ(workspace.peak(), size_t{4} * (6400 + 2304 + 6416) + kernel.bytes("scratch"));
  const size_t blocks = workspace.allocations();
  EXPECT_EQ(allocations_in(iterate), 0);
  EXPECT_EQ(workspace.allocations(), blocks);
}

TEST(Workspace, AMovedTensorOutlivesItsScope) {
  Workspace brief("brief"), lasting("lasting");
  const Workspace::Scope outer(lasting);
  std::span<float> tensor;
  for (const float number : {1.0F, 2.0F}) {
    const Workspace::Scope scope(brief);
    const std::span<float> own = brief.allocate<float>(100);
    std::ranges::fill(own, number);
    if (number == 1) tensor = brief.move_to(lasting, own);
    EXPECT_THAT([&] { lasting.check(own); }, throws("not in an open scope of workspace 'lasting'"));
  }
  lasting.check(tensor);
  EXPECT_THAT(std::vector(tensor.begin(), tensor.end()), Each(1));
}

TEST(Workspace, RefusesWhatPassesItsLimitOrTheMachine) {
  Workspace small("small", {.limit = 1024}), unlimited("unlimited");
  const Workspace::Scope first(small), second(unlimited);
  small.allocate(900);
  EXPECT_THAT(
      [&] { small.allocate(65); },
      throws("workspace 'small' cannot give 65 bytes: 960 are in use, and its limit is 1024", CJ_OUT_OF_MEMORY));
  EXPECT_NE(small.allocate(64).data(), nullptr);
  for (const size_t bytes : {size_t{1} << 60, SIZE_MAX})
    EXPECT_THAT([&] { unlimited.allocate(bytes); }, throws("workspace 'unlimited'", CJ_OUT_OF_MEMORY));
  EXPECT_EQ(unlimited.peak(), 0U);
}

TEST(Workspace, NamesMisuse) {
  Workspace workspace("idle");
  EXPECT_THAT([&] { workspace.allocate(1); }, throws("workspace 'idle' has no open scope"));
  EXPECT_EQ(cj_workspace_leave(workspace.handle()), CJ_INVALID);
  EXPECT_EQ(cj_workspace_enter(nullptr), CJ_INVALID);
  cj_workspace* created = workspace.handle();
  EXPECT_EQ(cj_workspace_create("odd", "limits=1", &created), CJ_INVALID);
  EXPECT_THAT(cj_last_error(), HasSubstr("limit"));
  EXPECT_EQ(created, nullptr);
}

TEST(Workspace, TheCheckingModeCatchesStaleAndMisplacedTensors) {
  Workspace activations("activations", {.check = true}), gradients("gradients", {.check = true});
  const convjit::Kernel kernel("reorder input=1x1x16");
  const Workspace::Scope outer(gradients);
  const std::span<float> y = gradients.allocate<float>(16);
  const auto copying = [&](std::span<float> x) { return [&, x] { kernel.run({.x = x.data(), .y = y.data()}); }; };
  std::span<float> stale;
  {
    const Workspace::Scope scope(activations);
    copying(stale = activations.allocate<float>(16))();
    EXPECT_THAT([&] { gradients.check(stale); }, throws("of workspace 'gradients', but in workspace 'activations'"));
    EXPECT_THAT(copying(stale.subspan(1)), throws("it has 60 bytes of the 64"));
  }
  const Workspace::Scope next(activations);
  const std::span<float> moved = activations.allocate<float>(16);
  EXPECT_THAT(copying(stale), throws("the argument 'x' is from workspace 'activations', whose scope has ended"));
  EXPECT_TRUE(std::isnan(stale[0]));
  copying(activations.move_to(gradients, moved))();
  EXPECT_THAT(copying(moved), throws("has moved to 'gradients'"));
}

}  // namespace
}  // namespace cj::test
