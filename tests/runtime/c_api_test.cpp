#include <convjit/convjit.h>

#include <cmath>
#include <convjit/convjit.hpp>
#include <thread>

#include "tests/host/allocations.h"
#include "tests/host/layer.h"
#include "tests/support.h"

extern "C" float dot_product_from_c(float* x, float* w);

namespace cj::test {
namespace {

TEST(CApi, WorksFromC) {
  std::array<float, 2> x{2, 3}, w{10, 100};
  EXPECT_EQ(dot_product_from_c(x.data(), w.data()), 320);
}

TEST(CApi, TheHeaderHasTheLibrarysVersion) {
  EXPECT_EQ(fmt::format("{}.{}.{}", CJ_VERSION_MAJOR, CJ_VERSION_MINOR, CJ_VERSION_PATCH), cj_version());
}

TEST(CApi, DescribesArguments) {
  const convjit::Kernel owner("conv w.constant=1 type=f64 layout=nchw8c input=2x3x7 kernel=3 filters=5");
  const cj_kernel* kernel = owner.handle();
  EXPECT_STREQ(cj_kernel_problem(kernel), "conv input=2x3x7 filters=5 kernel=3 type=f64 layout=nchw8c w.constant=1");
  ASSERT_EQ(cj_argument_count(kernel), 5);
  const std::array roles{CJ_ROLE_INPUT, CJ_ROLE_CONSTANT, CJ_ROLE_OUTPUT, CJ_ROLE_PACKED, CJ_ROLE_SCRATCH};
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(cj_argument_role(kernel, i), roles[i]);
    EXPECT_EQ(cj_argument_type(kernel, i), i < 3 ? CJ_TYPE_F64 : CJ_TYPE_BYTES);
    EXPECT_EQ(cj_argument_index(kernel, cj_argument_name(kernel, i)), i);
  }
  ASSERT_EQ(cj_argument_rank(kernel, 2), 3);
  EXPECT_EQ(std::vector(cj_argument_shape(kernel, 2), cj_argument_shape(kernel, 2) + 3),
            (std::vector<int64_t>{2, 5, 5}));
  EXPECT_EQ(cj_argument_bytes(kernel, 2), sizeof(double) * 2 * 8 * 5);
  EXPECT_EQ(cj_argument_name(kernel, 5), nullptr);
  EXPECT_THAT(cj_last_error(), HasSubstr("there is no argument 5"));
  EXPECT_EQ(cj_argument_count(nullptr), 0);
}

TEST(CApi, GivesTheStridesOfEveryArgument) {
  using ::testing::ElementsAre;
  const convjit::Kernel last(
      "conv input=1x3x6x7 filters=5 kernel=1x3 layout=nhwc w.layout=hwio bias=1 x.strides=0x1x40x4");
  EXPECT_THAT(last.strides("y"), ElementsAre(150, 1, 25, 5));
  EXPECT_THAT(last.strides("x").subspan(1), ElementsAre(1, 40, 4));
  EXPECT_THAT(last.strides("w"), ElementsAre(1, 5, ::testing::Gt(0), 15));
  EXPECT_THAT(last.strides("bias"), ElementsAre(1));
  EXPECT_THAT(last.strides("scratch"), ElementsAre(1));
  EXPECT_EQ(cj_argument_block(last.handle(), 0), 1);

  const convjit::Kernel blocked("maxpool input=2x11x6 kernel=2 layout=nchw8c indices=compact");
  EXPECT_THAT(blocked.strides("y"), ElementsAre(48, 24, 8));
  EXPECT_EQ(cj_argument_block(blocked.handle(), 1), 8);
  EXPECT_THAT(blocked.strides("indices"), ElementsAre(1));
  EXPECT_EQ(cj_argument_block(blocked.handle(), 2), 1);
  EXPECT_THAT(convjit::Kernel("reorder input=1x3x1x4").strides("y"), ElementsAre(12, 4, 4, 1));
  EXPECT_EQ(convjit::Kernel("reorder input=0x2x3 x.strides=0x9223372036854775807x1").strides("x").size(), 3U);
  EXPECT_EQ(cj_argument_strides(blocked.handle(), 9), nullptr);
}

TEST(CApi, StatusTellsTheKindOfFailure) {
  const auto compile = [](const char* problem, const char* options) {
    auto* kernel = reinterpret_cast<cj_kernel*>(&problem);
    const cj_status status = cj_compile(problem, options, &kernel);
    EXPECT_EQ(kernel, nullptr);
    return status;
  };
  const char* valid = "conv input=1x1x4 filters=1 kernel=1";
  EXPECT_EQ(compile(nullptr, nullptr), CJ_INVALID);
  EXPECT_EQ(compile(valid, "isa=aarch64"), CJ_UNSUPPORTED);
  EXPECT_EQ(compile(valid, "thread=2"), CJ_INVALID);
  EXPECT_STREQ(cj_last_error(), "options: unknown key 'thread'; did you mean 'threads'?");
  EXPECT_EQ(compile(valid, "schedule=plain:terms=8"), CJ_INVALID);
  EXPECT_STREQ(cj_last_error(), "schedule=plain:terms=8: the key 'tasks' is missing");
  EXPECT_EQ(compile(valid, "threads=1 schedule=plain:terms=8,tasks=2"), CJ_INVALID);
  EXPECT_THAT(cj_last_error(), HasSubstr("more tasks than there are threads"));
  EXPECT_EQ(cj_compile(valid, nullptr, nullptr), CJ_INVALID);
  std::thread([] { EXPECT_STREQ(cj_last_error(), ""); }).join();
}

TEST(CApi, RefusesBadArguments) {
  Layer layer;
  EXPECT_EQ(layer.refusal("bias", nullptr), "the argument 'bias' is null");
  EXPECT_EQ(layer.refusal("packed", nullptr), "the argument 'packed' is null");
  EXPECT_EQ(layer.refusal("w", nullptr), "(accepted)");
  EXPECT_EQ(layer.refusal("y", layer["x"]), "the arguments 'x' and 'y' overlap");
  EXPECT_THAT(layer.refusal("packed", static_cast<char*>(layer["packed"]) + 16), HasSubstr("not aligned to 64 bytes"));
  EXPECT_EQ(cj_run(layer.kernel.handle(), nullptr, nullptr), CJ_INVALID);
  EXPECT_EQ(cj_run(nullptr, layer.pointers.data(), nullptr), CJ_INVALID);
  const cj_execution sizeless{};
  EXPECT_EQ(cj_run(layer.kernel.handle(), layer.pointers.data(), &sizeless), CJ_INVALID);
}

TEST(CApi, TakesALaterExecutionWhoseNewFieldsAreZero) {
  const Layer layer;
  struct {
    cj_execution known;
    int64_t added;
  } later{{.size = sizeof later}, 0};
  EXPECT_EQ(layer.run(&later.known), layer.run());
  later.added = 1;
  EXPECT_EQ(cj_run(layer.kernel.handle(), layer.pointers.data(), &later.known), CJ_UNSUPPORTED);
}

TEST(CApi, AnEmptyBatchNeedsNoMemory) {
  const convjit::Kernel kernel("conv input=0x3x8x8 filters=4 kernel=3");
  EXPECT_EQ(kernel.bytes("y"), 0U);
  const std::array<void*, 4> nothing{};
  EXPECT_EQ(cj_run(kernel.handle(), nothing.data(), nullptr), CJ_SUCCESS);
}

TEST(CApi, TheCallersParallelForGivesTheSameBits) {
  const Layer layer;
  int64_t most_tasks = 0;
  const auto backwards = [](void* context, int64_t count, cj_task task, void* closure) {
    *static_cast<int64_t*>(context) = count;
    for (int64_t i = count; i-- > 0;) task(closure, i);
  };
  const cj_execution how{sizeof(cj_execution), backwards, &most_tasks, nullptr, nullptr};
  EXPECT_EQ(layer.run(&how), layer.run());
  EXPECT_THAT(most_tasks, ::testing::AnyOf(2, 3));
}

TEST(CApi, ThreadsShareAKernelOnLentScratch) {
  Layer layer;
  const std::vector<float> expected = layer.run();
  layer["scratch"] = nullptr;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 5; ++i) EXPECT_EQ(layer.run(), expected);
    });
  }
}

TEST(CApi, ARunAllocatesNothingWhenGivenScratch) {
  Layer layer("threads=1");
  ASSERT_GT(layer.kernel.bytes("scratch"), 0U);
  const auto run = [&] { cj_run(layer.kernel.handle(), layer.pointers.data(), nullptr); };
  EXPECT_EQ(allocations_in(run), 0);
  layer["scratch"] = nullptr;
  EXPECT_GT(allocations_in(run), 0);
}

TEST(CApi, TheCacheJoinsSpellingsAndKeepsItsBound) {
  const Layer layer;
  const std::vector<float> expected = layer.run();
  convjit::reset_statistics();
  const convjit::Kernel respelt("conv bias=1 pad=same kernel=3x3 filters=32 w.constant=1 input=1x32x30x30",
                                "backend=x86 threads=3 fallback=1");
  EXPECT_EQ(convjit::statistics()->cache_misses, 0U);
  EXPECT_EQ(convjit::statistics()->cache_hits, 1U);
  EXPECT_EQ(respelt.packed_id(), layer.kernel.packed_id());
  EXPECT_NE(convjit::Kernel(std::string(respelt.problem()), "schedule=plain:terms=9,tasks=1").packed_id(),
            respelt.packed_id());

  const std::string other = "conv input=2x32x30x30 filters=32 kernel=3 pad=1 act=relu w.constant=1";
  EXPECT_EQ(convjit::Kernel(other, {.threads = 3, .schedule = std::string(respelt.schedule())}).packed_id(),
            respelt.packed_id());

  cj_cache_set_limit(0);
  EXPECT_EQ(cj_cache_bytes(), 0U);
  EXPECT_EQ(layer.run(), expected);
  cj_cache_set_limit(64 << 20);
}

}  // namespace
}  // namespace cj::test
