// ThreadSanitizer's build has this file alone. It keeps clear of OpenMP, whose synchronisation that cannot see.
#include <array>
#include <latch>

#include "tests/host/layer.h"
#include "tests/support.h"

namespace cj::test {
namespace {

constexpr cj_execution on_new_threads{.size = sizeof(cj_execution),
                                      .parallel_for = [](void*, int64_t count, cj_task task, void* closure) {
                                        std::vector<std::jthread> threads(count);
                                        for (int64_t i = 0; i < count; ++i) threads[i] = std::jthread(task, closure, i);
                                      }};

void disturb(Random& random) {
  switch (random.between(0, 15)) {
    case 0: return cj_cache_clear();
    case 1: return cj_cache_set_limit(random.between(0, 64 << 10));
    case 2: return convjit::enable_statistics(random.one_in(2));
    case 3: return convjit::reset_statistics();
    case 4: return void(convjit::statistics());
    case 5: return convjit::clear_records();
    case 6: return void(convjit::load_records(SOURCE_DIR "/tests/tune/format1.jsonl"));
    default: return;
  }
}

TEST(Threads, CompileRunReleaseAndEvictOverlappingProblems) {
  const std::vector<std::pair<std::string, std::string>> requests{
      {"threads=3", "conv input=1x32x20x20 filters=32 kernel=3 pad=1 bias=1 w.constant=1"},
      {"threads=3", "conv w.constant=1 bias=1 pad=same kernel=3 filters=32 input=1x32x20x20"},
      {"threads=2", "conv input=2x16x24x24 filters=16 kernel=3 groups=16 layout=nhwc"},
      {"threads=2", "conv_transpose input=1x16x12x12 filters=8 kernel=4 stride=2"},
      {"threads=4", "maxpool input=2x32x40x40 kernel=3 stride=2"},
      {"threads=2", "lrn input=1x16x8x8 size=3"},
      {"threads=1 backend=llvm", "avgpool input=1x8x6x6 kernel=2"},
      // The sanitizer sees the interpreter's accesses, and not those of generated code.
      {"threads=2 backend=interpreter schedule=plain:terms=8,tasks=2", "conv input=2x2x6 filters=2 kernel=3"}};
  constexpr int count = 32;
  const CacheLimit limit(32 << 10);
  std::array<std::vector<std::pair<size_t, std::vector<float>>>, count> results;
  std::latch start(count);
  const auto work = [&](int number) {
    Random random(number);
    convjit::Workspace workspace("own", {.check = number % 4 == 0});
    cj_execution how = on_new_threads;
    how.workspace = number % 2 == 0 ? workspace.handle() : nullptr;
    start.arrive_and_wait();
    for (int round = 0; round < cases(8, 100); ++round) {
      const auto which = static_cast<size_t>(random.between(0, std::ssize(requests) - 1));
      Layer layer(requests[which].first, requests[which].second, &how);
      disturb(random);
      if (random.one_in(2)) layer["scratch"] = nullptr;
      results[number].emplace_back(which, layer.run(&how));
      EXPECT_THROW(convjit::Kernel("conv input=1x1x1 filters=1 kernel=1", "schedule=none"), convjit::Error);
    }
  };
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread(work, i);
  threads.clear();
  convjit::enable_statistics(false);
  convjit::clear_records();

  for (size_t i = 0; i < requests.size(); ++i) {
    const std::vector<float> expected = Layer(requests[i].first, requests[i].second, &in_turn).run(&in_turn);
    for (const auto& of_thread : results) {
      for (const auto& [which, result] : of_thread) EXPECT_TRUE(which != i || result == expected) << requests[i].second;
    }
  }
}

}  // namespace
}  // namespace cj::test
