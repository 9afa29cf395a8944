#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "runtime/host/files.h"
#include "tests/runtime/throws.h"

namespace cj::test {
namespace {

class Statistics : public ::testing::Test {
 protected:
  Statistics() {
    cj_cache_clear();
    convjit::reset_statistics();
  }
  ~Statistics() override {
    convjit::enable_statistics(false);
    cj_cache_set_limit(size_t{64} << 20);
  }

  static void use() {
    const convjit::Kernel kernel("conv input=1x1x4 filters=1 kernel=1 w.constant=1", "threads=1");
    std::array<float, 4> x{}, y{};
    const convjit::Buffer packed = kernel.prepare({.w = x.data()});
    for (int i = 0; i < 3; ++i) kernel.run({.x = x.data(), .y = y.data(), .packed = packed.data()});
  }
};

TEST_F(Statistics, OnlyTotalsAreCountedWhileTheyAreOff) {
  use();
  use();
  const auto all = convjit::statistics();
  EXPECT_EQ(all->kernel_count, 0U);
  EXPECT_EQ(all->cache_misses, 1U);
  EXPECT_EQ(all->cache_hits, 1U);
  EXPECT_GT(all->compile_seconds, 0);
}

TEST_F(Statistics, FollowAKernelThroughItsEviction) {
  convjit::enable_statistics();
  use();
  use();
  cj_cache_set_limit(0);
  use();
  const auto all = convjit::statistics();
  convjit::reset_statistics();
  EXPECT_EQ(convjit::statistics()->kernel_count + convjit::statistics()->cache_hits, 0U);

  ASSERT_EQ(all->kernel_count, 1U);
  const cj_kernel_statistics& kernel = *all->kernels[0];
  EXPECT_THAT(kernel.problem, HasSubstr("conv input=1x1x4"));
  EXPECT_THAT(kernel.options, HasSubstr("threads=1"));
  EXPECT_THAT((std::array{kernel.cache_hits, kernel.cache_misses, kernel.cache_evictions, all->cache_evictions,
                          kernel.calls, kernel.dense_calls, kernel.sparse_calls}),
              ::testing::ElementsAre(1, 2, 2, 2, 9, 9, 0));
  ASSERT_EQ(kernel.stage_count, 2U);
  for (const cj_stage_statistics* stage : convjit::stages_of(kernel))
    EXPECT_EQ(stage->calls, stage->is_preparation ? 3U : 9U);
  EXPECT_EQ(kernel.seconds, kernel.stages[1]->seconds);
  EXPECT_EQ(kernel.compile_seconds, all->compile_seconds);
}

TEST_F(Statistics, ThePerfMapNamesExecutableMemory) {
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  setenv("CONVJIT_PERF_MAP", "1", 1);
  const convjit::Kernel kernel("l2norm input=1x8x8");
  unsetenv("CONVJIT_PERF_MAP");
  const convjit::Kernel unnamed("l2norm input=1x8x9");
  const std::string map = read_file(path);
  std::filesystem::remove(path);
  EXPECT_THAT(map, ::testing::MatchesRegex("[0-9a-f]+ [0-9a-f]+ convjit norms: l2norm input=1x8x8\n"
                                           "[0-9a-f]+ [0-9a-f]+ convjit l2norm: l2norm input=1x8x8\n"));
  const std::uintptr_t start = std::stoull(map, nullptr, 16);
  std::istringstream regions(read_file("/proc/self/maps"));
  int holders = 0;
  for (std::string line; std::getline(regions, line);) {
    if (std::stoull(line, nullptr, 16) <= start && start < std::stoull(line.substr(line.find('-') + 1), nullptr, 16))
      holders += line.find(" r-xp ") != std::string::npos ? 1 : 0;
  }
  EXPECT_EQ(holders, 1);
}

}  // namespace
}  // namespace cj::test
