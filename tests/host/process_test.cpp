// What hosts do with their processes: forks, OpenMP, unloading and exits.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>

#include "tests/command.h"
#include "tests/host/layer.h"

namespace cj::test {
namespace {

bool holds_in_a_child(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(condition() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

/// Never idle, and mostly inside the library's locks or waiting for another's kernel.
void keep_compiling(const std::stop_token& stop, const std::string& options) {
  for (int i = 0; !stop.stop_requested(); ++i) {
    cj_kernel* kernel = nullptr;
    cj_compile(Layer::usual, options.c_str(), &kernel);
    cj_release(kernel);
    if (i % 64 == 0) cj_cache_clear();
  }
}

TEST(Fork, AChildRunsWithoutItsParentsThreads) {
  const Layer layer;
  const std::vector<float> expected = layer.run();
  EXPECT_TRUE(holds_in_a_child([&] { return layer.run() == expected && Layer().run() == expected; }));
  EXPECT_EQ(layer.run(), expected);
}

TEST(Fork, AChildFindsNothingHalfDone) {
  const std::vector<float> expected = Layer().run();
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) thread = std::jthread(keep_compiling, "threads=3");
  for (int i = 0; i < cases(20, 200); ++i) ASSERT_TRUE(holds_in_a_child([&] { return Layer().run() == expected; }));
}

TEST(OpenMp, ACallMayComeFromTheHostsOwnRegion) {
  Layer layer;
  layer["scratch"] = nullptr;
  const std::vector<float> expected = layer.run();
  std::atomic<int> agreements = 0;
#pragma omp parallel for num_threads(4)
  for (int i = 0; i < 8; ++i) agreements += layer.run() == expected && Layer().run() == expected ? 1 : 0;
  EXPECT_EQ(agreements, 8);
}

TEST(Cancellation, WaitsForTheEndOfACall) {
  static cj_status status = CJ_INTERNAL_ERROR;
  const auto cancel_itself = [](void*) -> void* {
    pthread_cancel(pthread_self());
    status = cj_records_load(SOURCE_DIR "/tests/tune/format1.jsonl");
    pthread_testcancel();
    return nullptr;
  };
  pthread_t thread{};
  void* result = nullptr;
  ASSERT_EQ(pthread_create(&thread, nullptr, cancel_itself, nullptr), 0);
  pthread_join(thread, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);  // NOLINT(performance-no-int-to-ptr)
  EXPECT_EQ(status, CJ_SUCCESS);
  convjit::clear_records();
}

TEST_F(Command, TheLibraryMayBeLoadedAndUnloaded) {
  const Outcome outcome = in_folder("cc -pthread -I'" SOURCE_DIR "/runtime/include' '" SOURCE_DIR
                                    "/tests/host/loader.c' -ldl && ./a.out '" LIBRARY_PATH "'");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

class ExitDeathTest : public ::testing::TestWithParam<std::string> {
 protected:
  ExitDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_P(ExitDeathTest, OtherThreadsMayStillCompileAndRun) {
  const auto exit_while_busy = [] {
    setenv("CONVJIT_CACHE_BYTES", "0", 1);
    const auto* const layer = new Layer(GetParam() + " threads=3");
    std::thread(keep_compiling, std::stop_token(), GetParam()).detach();
    std::thread([layer] {
      while (true) cj_run(layer->kernel.handle(), layer->pointers.data(), nullptr);
    }).detach();
    usleep(20'000);
    std::exit(0);
  };
  EXPECT_EXIT((std::atexit([] { usleep(200'000); }), exit_while_busy()), ::testing::ExitedWithCode(0), "");
}

TEST_P(ExitDeathTest, HandlersMayCompileAndRun) {
  static const auto run = [] {
    const std::vector<float> ones(4096, 1);
    std::vector<float> y(4096);
    cj_cache_clear();
    convjit::Kernel("conv input=1x16x8x8 filters=16 kernel=3", GetParam() + " threads=1 fallback=1")
        .run({.x = ones.data(), .w = ones.data(), .y = y.data()});
    if (std::abs(y[0] - 144) > 0.01) std::abort();
  };
  // Registered first, so it runs after all that the library and LLVM register.
  EXPECT_EXIT((setenv("CONVJIT_CACHE_BYTES", "0", 1), std::atexit(+run), run(), std::exit(0)),
              ::testing::ExitedWithCode(0), "");
}

INSTANTIATE_TEST_SUITE_P(Backends, ExitDeathTest, ::testing::Values("backend=x86", "backend=llvm"));

}  // namespace
}  // namespace cj::test
