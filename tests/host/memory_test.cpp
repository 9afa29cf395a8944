// Long lives, and lives without memory.
#include <malloc.h>

#include "runtime/host/files.h"
#include "tests/host/allocations.h"
#include "tests/host/layer.h"
#include "tests/scratch_folder.h"
#include "tests/support.h"

namespace cj::test {
namespace {

struct Footprint {
  int64_t heap = static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  int64_t mappings = std::ranges::count(read_file("/proc/self/maps"), '\n');
  int64_t pages = std::stoll(read_file("/proc/self/statm"));
};

TEST(Footprint, LevelsOffOverTwentyThousandShapes) {
  const CacheLimit limit(1 << 20);
  convjit::reset_statistics();
  const auto after = [](int first, int end) {
    for (int i = first; i < end; ++i) {
      const std::array kinds{"conv filters=8 w.constant=1", "maxpool", "conv filters=4 layout=nhwc", "avgpool"};
      const std::string problem =
          fmt::format("{} kernel=3 input=1x{}x{}x{}", kinds[i % 4], 1 + i / 4 % 8, 3 + i / 32 % 25, 3 + i / 800);
      Layer layer("threads=1", problem);
      layer["scratch"] = nullptr;
      layer.run();
    }
    return Footprint();
  };
  const Footprint early = after(0, 5'000), late = after(5'000, 20'000);
  EXPECT_EQ(convjit::statistics()->cache_misses, 20'000U);
  EXPECT_LE(cj_cache_bytes(), 1U << 20);
  EXPECT_LT(late.heap - early.heap, 15'000 * 32);  // less than the least allocation for each shape
  EXPECT_LT(late.mappings - early.mappings, 100);
  EXPECT_LT(late.pages - early.pages, 1000);
}

/// Fails each of its allocations alone, and with all that follow. It must then lack memory, or succeed all the same.
void expect_to_survive(const std::function<cj_status()>& action) {
  cj_status status = CJ_SUCCESS;
  std::array<char, 200> message{};
  const std::function<void()> attempt = [&] {
    status = action();
    (void)std::snprintf(message.data(), message.size(), "%s", cj_last_error());
  };
  allocations_in(attempt);
  const int count = allocations_in(attempt);
  ASSERT_EQ(status, CJ_SUCCESS) << message.data();
  int refusals = 0;
  for (int number = 0; number < count; number += 1 + (count - number > 60 ? count / cases(100, 3000) : 0)) {
    for (const int last : {number, INT_MAX}) {
      allocations_in(attempt, {number, last});
      ASSERT_THAT(status, ::testing::AnyOf(CJ_SUCCESS, CJ_OUT_OF_MEMORY)) << number << ": " << message.data();
      refusals += status == CJ_OUT_OF_MEMORY ? 1 : 0;
    }
  }
  EXPECT_GT(refusals, 0);
  EXPECT_EQ(action(), CJ_SUCCESS) << cj_last_error();
}

cj_status compile_afresh(const char* problem, const char* options) {
  cj_cache_clear();
  cj_kernel* kernel = nullptr;
  const cj_status status = cj_compile(problem, options, &kernel);
  cj_release(kernel);
  return status;
}

TEST(FailedAllocation, InCompiling) {
  for (const char* problem : {"reorder input=1x2x3", "conv input=1x16x8x8 filters=16 kernel=3 act=gelu",
                              "conv input=1x4x9 filters=4 kernel=3 stride=2 pass=backward_data dy.format=csr",
                              "maxpool input=1x8x6x6 kernel=2 indices=compact"})
    expect_to_survive([&] { return compile_afresh(problem, "threads=2"); });
  expect_to_survive([] { return compile_afresh("prelu input=1x2x3", "backend=interpreter"); });
  expect_to_survive([] {
    const cj_status status = compile_afresh("conv input=1x1x4 filters=1 kernal=1", "");
    return status == CJ_INVALID ? CJ_SUCCESS : status;
  });
  cj_cache_clear();
  EXPECT_EQ(cj_cache_bytes(), 0U);
}

TEST(FailedAllocation, InRunningAndCounting) {
  convjit::enable_statistics();
  for (const char* options : {"threads=2", "threads=2 backend=interpreter"}) {
    Layer layer(options, "conv input=1x2x5 filters=2 kernel=3");
    layer["scratch"] = nullptr;
    const std::vector<float> expected = layer.run();
    expect_to_survive([&] {
      cj_statistics_reset();
      const cj_statistics* figures = nullptr;
      cj_status status = cj_run(layer.kernel.handle(), layer.pointers.data(), &in_turn);
      if (status == CJ_SUCCESS) status = cj_statistics_read(&figures);
      cj_statistics_release(figures);
      cj_cache_set_limit(0);
      cj_cache_set_limit(64 << 20);
      return status;
    });
    EXPECT_EQ(layer.run(), expected);
  }
  convjit::enable_statistics(false);
}

TEST(FailedAllocation, InWorkspaces) {
  for (const char* options : {"", "check=1"}) {
    expect_to_survive([&] {
      cj_workspace* workspace = nullptr;
      void* memory = nullptr;
      cj_status status = cj_workspace_create("a name that is too long for a small string", options, &workspace);
      for (int round = 0; round < 2; ++round) {
        if (status == CJ_SUCCESS) status = cj_workspace_enter(workspace);
        if (status == CJ_SUCCESS) status = cj_workspace_allocate(workspace, 100, &memory);
        if (status == CJ_SUCCESS) status = cj_workspace_move(workspace, workspace, &memory, 100, nullptr);
        if (status == CJ_SUCCESS) status = cj_workspace_leave(workspace);
      }
      cj_workspace_release(workspace);
      return status;
    });
  }
}

TEST(FailedAllocation, InRecords) {
  const ScratchFolder folder;
  const std::string path = folder.path / "records";
  const char* problem = "reorder input=1x8x64";
  convjit::tune(problem, std::chrono::seconds(20), "threads=1", path);
  expect_to_survive([&] {
    cj_records_clear();
    const cj_status status = cj_records_load(path.c_str());
    return status == CJ_SUCCESS ? cj_tune(problem, "threads=1", 20, path.c_str()) : status;
  });
  EXPECT_EQ(std::ranges::count(read_file(path), '\n'), 1);
  convjit::clear_records();
}

TEST(Exceptions, OneFromTheCallersParallelForBecomesAStatus) {
  const Layer layer;
  const cj_execution throwing{.size = sizeof(cj_execution),
                              .parallel_for = [](void*, int64_t, cj_task, void*) { throw 42; }};
  EXPECT_EQ(cj_run(layer.kernel.handle(), layer.pointers.data(), &throwing), CJ_INTERNAL_ERROR);
}

}  // namespace
}  // namespace cj::test
