#include <cmath>
#include <set>

#include "tests/host/allocations.h"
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
  EXPECT_EQ(workspace.peak_bytes(), size_t{4} * (6400 + 2304 + 6416) + kernel.bytes("scratch"));
  const size_t blocks = workspace.allocations();
  EXPECT_EQ(allocations_in(iterate), 0);
  EXPECT_EQ(workspace.allocations(), blocks);
}

TEST(Workspace, LearnsWithinAScopeThatLasts) {
  Workspace workspace("model", {.device = -1});
  const Workspace::Scope epoch(workspace);
  const std::span<char> lasting = workspace.allocate<char>(100);
  std::ranges::fill(lasting, 'l');
  size_t learnt = 0;
  for (int step = 0; step < 5; ++step) {
    {
      const Workspace::Scope scope(workspace);
      std::vector<std::span<char>> tensors;
      for (const size_t bytes : {300, 0, 5000, 64}) {
        std::ranges::fill(tensors.emplace_back(workspace.allocate<char>(bytes)), static_cast<char>(bytes));
        const Workspace::Scope brief(workspace);
        std::ranges::fill(workspace.allocate<char>(9000 - bytes), 'b');
      }
      for (const std::span<char> tensor : tensors) {
        workspace.check(tensor);
        EXPECT_EQ(std::ranges::count(tensor, static_cast<char>(tensor.size())), std::ssize(tensor));
      }
    }
    if (step == 0) learnt = workspace.allocations();
  }
  EXPECT_EQ(workspace.allocations(), learnt);
  EXPECT_EQ(std::ranges::count(lasting, 'l'), 100);
}

TEST(Workspace, TheCheckingModeForgetsBeyondFourTimesItsPeak) {
  Workspace workspace("checked", {.check = true}), other("other");
  const Workspace::Scope outer(workspace);
  std::vector<std::span<std::byte>> ended;
  for (int i = 0; i < 50; ++i) {
    const Workspace::Scope scope(workspace);
    ended.push_back(workspace.allocate(1 << 10));
  }
  std::set<void*> remembered;
  for (const std::span<std::byte> tensor : ended) {
    cj_workspace_check(other.handle(), tensor.data(), 1);
    if (std::string_view(cj_last_error()).ends_with("'checked'")) remembered.insert(tensor.data());
  }
  EXPECT_EQ(remembered.size(), 4U);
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

TEST(Workspace, EndedMemoryStaysEndedWhenAnotherBlockTakesOver) {
  Workspace workspace("arena");
  const auto take = [&](size_t bytes) {
    const Workspace::Scope scope(workspace);
    return workspace.allocate(bytes);
  };
  const std::span<std::byte> ended = take(1024).subspan(64);
  const Workspace::Scope scope(workspace);
  workspace.check(workspace.allocate(64));
  workspace.check(workspace.allocate(4096));
  EXPECT_THAT([&] { workspace.check(ended); }, throws("not in an open scope"));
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
  EXPECT_EQ(unlimited.peak_bytes(), 0U);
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
  const convjit::Kernel sparse("maxpool input=1x1x16 kernel=1 x.format=csr");
  const std::array<std::int64_t, 2> offsets{0, 2};
  const std::array<std::int32_t, 2> columns{0, 1};
  const convjit::Csr cut_short{offsets.data(), columns.data(), gradients.allocate<float>(1).data()};
  EXPECT_THAT([&] { sparse.run({.x_csr = cut_short, .y = y.data()}); }, throws("it has 4 bytes of the 8"));
  const Workspace::Scope next(activations);
  const std::span<float> moved = activations.allocate<float>(16);
  EXPECT_THAT(copying(stale), throws("the argument 'x' is from workspace 'activations', whose scope has ended"));
  EXPECT_TRUE(std::isnan(stale[0]));
  copying(activations.move_to(gradients, moved))();
  EXPECT_THAT(copying(moved), throws("has moved to 'gradients'"));
}

}  // namespace
}  // namespace cj::test
