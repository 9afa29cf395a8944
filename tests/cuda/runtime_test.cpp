// GPU kernels as callers see them: through the public API and the command.
#include <convjit/model.hpp>
#include <thread>

#include "runtime/cuda/device.h"
#include "runtime/host/files.h"
#include "runtime/jit/specializer.h"
#include "templates/operators.h"
#include "tests/cuda/driver_call.h"
#include "tests/runtime/throws.h"
#include "tests/scratch_folder.h"
#include "tests/shell.h"
#include "tests/simulator/client.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using ::testing::ElementsAre;
using Floats = std::array<float, 4>;

convjit::DeviceBuffer on_device(const Floats& numbers, int device = 0) {
  convjit::DeviceBuffer buffer(sizeof numbers, device);
  buffer.upload(numbers.data());
  return buffer;
}

Floats on_host(const convjit::DeviceBuffer& buffer) {
  Floats numbers{};
  buffer.download(numbers.data());
  return numbers;
}

// Its filter is packed in scratch.
constexpr const char* problem = "conv input=1x1x4 filters=1 kernel=4 pad=causal";
constexpr const char* options = "backend=cuda schedule=direct:lanes=1,pixels=1,packed=1";

CUstream new_stream() {
  CUstream stream = nullptr;
  DRIVER_CALL(cuStreamCreate, 2000, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

TEST(GpuApi, WorkspacesLendAndMoveOnAStream) {
  const convjit::Kernel kernel("l2norm input=1x1x4", "backend=cuda");
  convjit::Workspace working("working", {.device = 0}), kept("kept", {.device = 0}), host("host", {.check = true});
  const convjit::DeviceBuffer x = on_device({0, 3, 0, 4});
  const cuda::Entered entered(cuda::Device::numbered(0));
  cj_execution how{.size = sizeof(cj_execution), .stream = new_stream(), .workspace = working.handle()};
  const convjit::Workspace::Scope outer(kept), on_host(host);
  std::size_t allocations = 0;
  for (int round = 0; round < 3; ++round) {
    std::span<float> y;
    {
      const convjit::Workspace::Scope scope(working);
      y = working.allocate<float>(4);
      kernel.run({.x = x.data(), .y = y.data()}, &how);
      y = working.move_to(kept, y, &how);
    }
    DRIVER_CALL(cuStreamSynchronize, 2000, static_cast<CUstream>(how.stream));
    Floats result{};
    ASSERT_EQ(cj_device_download(0, result.data(), y.data(), sizeof result), CJ_SUCCESS);
    EXPECT_THAT(result, ElementsAre(0, 0.6F, 0, 0.8F));
    if (round == 0) allocations = working.allocations();
  }
  EXPECT_EQ(working.allocations(), allocations);
  EXPECT_EQ(working.peak_bytes(), 64 + kernel.bytes("scratch"));

  const std::span<float> y = host.allocate<float>(4);
  EXPECT_THAT([&] { kernel.run({.x = x.data(), .y = y.data()}); }, throws("is on the host and not on GPU 0"));
  EXPECT_THAT([&] { host.move_to(kept, y); }, throws("not on the same device"));
  how.workspace = host.handle();
  EXPECT_THAT([&] { kernel.run({.x = x.data(), .y = kept.allocate<float>(4).data()}, &how); },
              throws("not on the kernel's device"));
}

TEST(GpuApi, StatisticsCountEachLaunch) {
  const convjit::Kernel kernel("l2norm input=1x1x4", "backend=cuda");
  convjit::DeviceBuffer x = on_device({0, 3, 0, 4}), y = on_device({});
  convjit::reset_statistics();
  convjit::enable_statistics();
  kernel.run({.x = x.data(), .y = y.data()});
  convjit::enable_statistics(false);
  const auto all = convjit::statistics();
  ASSERT_EQ(all->kernel_count, 1U);
  ASSERT_EQ(all->kernels[0]->stage_count, 2U);
  for (const cj_stage_statistics* stage : convjit::stages_of(*all->kernels[0])) EXPECT_EQ(stage->calls, 1U);
}

TEST(GpuApi, RefusesSparseOperands) {
  EXPECT_THAT([] { convjit::Kernel("maxpool input=1x1x4 kernel=2 x.format=csr", "backend=cuda"); },
              throws("format=csr is not supported on a GPU", CJ_UNSUPPORTED));
}

TEST(GpuApi, ARunIsCapturedInAGraph) {
  const convjit::Kernel kernel(problem, options);
  convjit::DeviceBuffer x = on_device({1, 2, 3, 4}), y = on_device({}), scratch(kernel.bytes("scratch"));
  const cuda::Entered entered(cuda::Device::numbered(0));
  CUstream stream = new_stream();
  const cj_execution how{.size = sizeof(cj_execution), .stream = stream};
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  DRIVER_CALL(cuStreamBeginCapture, 10010, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  kernel.run({.x = x.data(), .w = x.data(), .y = y.data(), .scratch = scratch.data()}, &how);
  DRIVER_CALL(cuStreamEndCapture, 10000, stream, &graph);
  DRIVER_CALL(cuStreamSynchronize, 2000, stream);
  EXPECT_THAT(on_host(y), ElementsAre(0, 0, 0, 0));
  DRIVER_CALL(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0);
  DRIVER_CALL(cuGraphLaunch, 10000, executable, stream);
  DRIVER_CALL(cuStreamSynchronize, 2000, stream);
  EXPECT_THAT(on_host(y), ElementsAre(4, 11, 20, 30));
}

/// The sums so far, less the greatest of them. It has several launches, packed weights and scratch.
convjit::Kernel small_model() {
  cj_model* handle = nullptr;
  EXPECT_EQ(cj_model_create(21, &handle), CJ_SUCCESS);
  const convjit::Model model(handle);
  const std::array<std::int64_t, 3> shape{1, 1, 4};
  const auto add = [&](const char* op, std::vector<const char*> inputs, const char* output, const char* attributes) {
    EXPECT_EQ(cj_model_add_node(handle, op, inputs.data(), static_cast<int>(inputs.size()), &output, 1, attributes),
              CJ_SUCCESS);
  };
  EXPECT_EQ(cj_model_add_input(handle, "x", CJ_TYPE_F32, {3, shape.data()}, CJ_ROLE_INPUT), CJ_SUCCESS);
  EXPECT_EQ(cj_model_add_constant(handle, "w", CJ_TYPE_F32, {3, shape.data()}, Floats{1, 1, 1, 1}.data()), CJ_SUCCESS);
  add("Conv", {"x", "w"}, "sums", "pads=3,0");
  add("ReduceMax", {"sums"}, "most", "");
  add("Sub", {"sums", "most"}, "y", "");
  EXPECT_EQ(cj_model_add_output(handle, "y"), CJ_SUCCESS);
  return model.compile({}, "backend=cuda");
}

void run_model(const convjit::Kernel& kernel, const convjit::DeviceBuffer& x, convjit::DeviceBuffer& y, void* scratch,
               CUstream stream) {
  const cj_execution how{.size = sizeof(cj_execution), .stream = stream};
  const std::array<void*, 4> pointers{const_cast<void*>(x.data()), y.data(), nullptr, scratch};
  EXPECT_EQ(cj_run(kernel.handle(), pointers.data(), &how), CJ_SUCCESS) << cj_last_error();
}

TEST(GpuApi, AModelFollowsItsPointersOnEachStreamAndIsCaptured) {
  const convjit::Kernel kernel = small_model();
  const std::array x{on_device({1, 2, 3, 4}), on_device({4, 3, -2, 1})};
  std::array y{on_device({}), on_device({}), on_device({}), on_device({})};
  convjit::DeviceBuffer scratch(kernel.bytes("scratch"));
  const cuda::Entered entered(cuda::Device::numbered(0));
  const std::array streams{new_stream(), new_stream()};
  run_model(kernel, x[0], y[0], nullptr, streams[0]);
  run_model(kernel, x[1], y[1], nullptr, streams[0]);
  run_model(kernel, x[0], y[2], nullptr, streams[1]);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  DRIVER_CALL(cuStreamBeginCapture, 10010, streams[1], CU_STREAM_CAPTURE_MODE_GLOBAL);
  run_model(kernel, x[1], y[3], scratch.data(), streams[1]);
  DRIVER_CALL(cuStreamEndCapture, 10000, streams[1], &graph);
  DRIVER_CALL(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0);
  DRIVER_CALL(cuGraphLaunch, 10000, executable, streams[1]);
  cuda::driver().check(cuda::driver().context_synchronize(), "wait");
  for (size_t i = 0; i < y.size(); ++i)
    EXPECT_EQ(on_host(y.at(i)), (i % 2 == 0 ? Floats{-9, -7, -4, 0} : Floats{-3, 0, -2, -1})) << i;
}

TEST(GpuApi, ACaptureSurvivesAModelThatIsReleasedOrHasNeverRun) {
  std::optional released = small_model();
  const convjit::Kernel cold = small_model(), warm = small_model();
  convjit::DeviceBuffer x = on_device({1, 2, 3, 4}), y = on_device({}), scratch(warm.bytes("scratch"));
  const cuda::Entered entered(cuda::Device::numbered(0));
  CUstream stream = new_stream();
  run_model(*released, x, y, nullptr, stream);
  run_model(warm, x, y, nullptr, stream);
  DRIVER_CALL(cuStreamSynchronize, 2000, stream);
  x.upload(Floats{4, 3, -2, 1}.data());

  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  DRIVER_CALL(cuStreamBeginCapture, 10010, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  released.reset();
  const cj_execution how{.size = sizeof(cj_execution), .stream = stream};
  const std::array<void*, 4> pointers{x.data(), y.data(), nullptr, scratch.data()};
  EXPECT_EQ(cj_run(cold.handle(), pointers.data(), &how), CJ_INVALID);
  EXPECT_THAT(cj_last_error(), ::testing::HasSubstr("being captured"));
  run_model(warm, x, y, scratch.data(), stream);
  DRIVER_CALL(cuStreamEndCapture, 10000, stream, &graph);
  DRIVER_CALL(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0);
  DRIVER_CALL(cuGraphLaunch, 10000, executable, nullptr);
  EXPECT_THAT(on_host(y), ElementsAre(-3, 0, -2, -1));
}

TEST(GpuApi, PreparesAndRunsFromAThreadWithNoContext) {
  const convjit::Kernel kernel(
      {.input = {1, 1, 4}, .filters = 1, .kernel = 4, .pad = convjit::Padding::causal, .constant_filter = true},
      {.backend = convjit::Backend::cuda});
  EXPECT_EQ(kernel.device(), 0);
  const convjit::DeviceBuffer x = on_device({1, 2, 3, 4}), w = on_device({0, 0, 10, 1});
  convjit::DeviceBuffer y(sizeof(Floats));
  EXPECT_THROW(kernel.prepare({.w = w.data()}), convjit::Error);
  const convjit::DeviceBuffer packed = kernel.prepare_on_device({.w = w.data()});
  std::jthread([&] { kernel.run({.x = x.data(), .y = y.data(), .packed = packed.data()}); }).join();
  EXPECT_THAT(on_host(y), ElementsAre(1, 12, 23, 34));
}

TEST(GpuApi, LentScratchIsKeptForTheNextRun) {
  const cuda::Device& device = cuda::Device::numbered(0);
  if (device.name.starts_with("simulated")) GTEST_SKIP() << "the simulator's pools keep nothing";
  convjit::DeviceBuffer x = on_device({1, 2, 3, 4}), y = on_device({});
  // The shared library has a pool of its own, which is out of reach.
  specialize(*parse_problem(problem), parse_options(options))
      ->execute(ir::Phase::run, std::array<void*, 4>{x.data(), x.data(), y.data(), nullptr}.data());
  EXPECT_THAT(on_host(y), ElementsAre(4, 11, 20, 30));
  const cuda::Entered entered(device);
  cuda::driver().check(cuda::driver().context_synchronize(), "wait");
  cuuint64_t bytes = 0;
  DRIVER_CALL(cuMemPoolGetAttribute, 11020, static_cast<CUmemoryPool>(device.scratch_pool),
              CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
  EXPECT_GT(bytes, 0U);
}

// This holds the simulator to the real thing.
TEST(GpuApi, TheMatrixUnitsOfAnH100CutOffEachTermAndTheSum) {
  if (cuda::Device::numbered(0).gpu.generation != 90) GTEST_SKIP() << "other generations keep other numbers of bits";
  const convjit::Kernel kernel(
      "conv input=1x8x1 filters=1 kernel=1 math=tf32",
      "backend=cuda schedule=gemm:matrix=1,rows=32,columns=32,depth=8,warp_rows=32,warp_columns=32,parts=1,packed=0");
  std::vector<float> terms(8, 1.75F * 0x1p-25F);
  terms[0] = 1;
  convjit::DeviceBuffer x(32), w(32), y = on_device({});
  x.upload(terms.data());
  w.upload(std::vector<float>(8, 1).data());
  kernel.run({.x = x.data(), .w = w.data(), .y = y.data()});
  EXPECT_EQ(on_host(y)[0], 1 + 0x1p-23F) << "the exact sum is two steps further";
}

TEST(GpuApi, BadInputIsNamed) {
  cj_kernel* kernel = nullptr;
  EXPECT_EQ(cj_compile("reorder input=1x1x1", "backend=cuda device=99", &kernel), CJ_INVALID);
  EXPECT_THAT(cj_last_error(), HasSubstr("there is no device 99"));
  EXPECT_EQ(cj_compile("reorder input=1x1x1", "backend=cuda isa=avx2", &kernel), CJ_INVALID);
  EXPECT_THAT(cj_last_error(), HasSubstr("sm_80"));
  void* memory = nullptr;
  EXPECT_EQ(cj_device_allocate(0, size_t{1} << 50, &memory), CJ_OUT_OF_MEMORY);
}

class SimulatedApi : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("CONVJIT_TEST_GPU")) GTEST_SKIP() << "it needs the simulator's counters and settings";
  }

  static Outcome command(const std::string& environment, const std::string& words) {
    return shell(fmt::format("{} '{}' {} 2>&1", environment, simulator::beside_program("convjit"), words));
  }
};

TEST(GpuTuning, TimesByEventsAndItsRecordIsUsed) {
  constexpr const char* pooling = "avgpool input=1x8x8x8 kernel=2 layout=nhwc";
  const ScratchFolder folder;
  EXPECT_EQ(convjit::tune(pooling, std::chrono::seconds(60), "backend=cuda", folder.path / "db"), "");
  EXPECT_THAT(std::string(convjit::Kernel(pooling, "backend=cuda").origin()), HasSubstr("record"));
  EXPECT_THAT(read_file(folder.path / "db"),
              ::testing::AllOf(HasSubstr("multiprocessors"), ::testing::Not(HasSubstr(R"("candidates":1,)"))));
  convjit::clear_records();
}

TEST_F(SimulatedApi, ALaunchOnAStreamNeitherAllocatesNorWaits) {
  const convjit::Kernel kernel(problem, options);
  convjit::DeviceBuffer x = on_device({1, 2, 3, 4}), y = on_device({}), scratch(kernel.bytes("scratch"));
  const cuda::Entered entered(cuda::Device::numbered(0));
  CUstream stream = new_stream();
  const cj_execution how{.size = sizeof(cj_execution), .stream = stream};

  simulator::take_counters();
  kernel.run({.x = x.data(), .w = x.data(), .y = y.data(), .scratch = scratch.data()}, &how);
  const simulator::Counters counters = simulator::take_counters();
  EXPECT_EQ(counters.launches, 2);
  EXPECT_EQ(counters.allocations + counters.synchronizations, 0);
  kernel.run({.x = x.data(), .w = x.data(), .y = y.data()}, &how);
  EXPECT_EQ(simulator::take_counters().synchronizations, 0) << "lent scratch is ordered by the stream";
  EXPECT_THAT(on_host(y), ElementsAre(0, 0, 0, 0));
  EXPECT_EQ(cuda::driver().stream_synchronize(stream), 0);
  EXPECT_THAT(on_host(y), ElementsAre(4, 11, 20, 30));
}

TEST_F(SimulatedApi, AModelIsOneLaunch) {
  const convjit::Kernel kernel = small_model();
  convjit::DeviceBuffer x = on_device({1, 2, 3, 4}), y = on_device({}), other = on_device({}),
                        scratch(kernel.bytes("scratch"));
  run_model(kernel, x, y, scratch.data(), nullptr);
  simulator::take_counters();
  run_model(kernel, x, other, scratch.data(), nullptr);
  const simulator::Counters counters = simulator::take_counters();
  EXPECT_EQ(counters.launches, 1);
  EXPECT_EQ(counters.updated_nodes, 1);
  EXPECT_EQ(counters.allocations + counters.synchronizations, 0);
  EXPECT_THAT(on_host(other), ElementsAre(-9, -7, -4, 0));
}

TEST_F(SimulatedApi, CodeIsUnloadedOnceNothingCanRunIt) {
  convjit::DeviceBuffer x = on_device({1, 2, 3, 4}), y = on_device({});
  const cuda::Entered entered(cuda::Device::numbered(0));
  CUstream stream = new_stream();
  const cj_execution how{.size = sizeof(cj_execution), .stream = stream};
  const auto compile = [](int addend) {
    return specialize(*parse_problem(fmt::format("map input=4 f=add(x0,{})", addend)), parse_options("backend=cuda"));
  };
  const std::array<void*, 3> pointers{x.data(), y.data(), nullptr};
  const auto newly_loaded = [] { return simulator::take_counters().loaded_modules; };
  compile(10)->execute(ir::Phase::run, pointers.data());
  newly_loaded();
  compile(20)->execute(ir::Phase::run, pointers.data(), &how);
  compile(30);
  EXPECT_EQ(newly_loaded(), 1) << "one is still enqueued";
  DRIVER_CALL(cuStreamSynchronize, 2000, stream);
  EXPECT_THAT(on_host(y), ElementsAre(21, 22, 23, 24));

  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  auto captured = compile(40), spare = compile(50);
  DRIVER_CALL(cuStreamBeginCapture, 10010, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  std::exchange(captured, nullptr)->execute(ir::Phase::run, pointers.data(), &how);
  spare.reset();
  DRIVER_CALL(cuStreamEndCapture, 10000, stream, &graph);
  EXPECT_EQ(newly_loaded(), 0) << "that one has gone, and the captured one stays";
  DRIVER_CALL(cuGraphInstantiateWithFlags, 11040, &executable, graph, 0);
  DRIVER_CALL(cuGraphLaunch, 10000, executable, nullptr);
  EXPECT_THAT(on_host(y), ElementsAre(41, 42, 43, 44));
}

TEST_F(SimulatedApi, TheCurrentContextChoosesTheDevice) {
  EXPECT_EQ(convjit::Kernel(problem, options).device(), 0);
  const cuda::Entered entered(cuda::Device::numbered(1));
  const convjit::Kernel kernel(problem, options);
  EXPECT_EQ(kernel.device(), 1);
  convjit::DeviceBuffer x = on_device({1, 2, 3, 4}, 1), y(sizeof(Floats), 1);
  kernel.run({.x = x.data(), .w = x.data(), .y = y.data()});
  EXPECT_THAT(on_host(y), ElementsAre(4, 11, 20, 30));
  EXPECT_EQ(convjit::Kernel(problem, "backend=cuda device=0").device(), 0);
  EXPECT_EQ(cuda::Device::current_number(), 1);
}

TEST_F(SimulatedApi, WhatIsMissingIsNamedWithWhatToInstall) {
  for (const auto& [environment, message] :
       {std::pair{"CONVJIT_CUDA_DRIVER=/absent.so", "driver cannot be loaded .* install NVIDIA's driver"},
        {"CONVJIT_NVRTC=/absent.so", "NVRTC cannot be loaded .* install the CUDA toolkit"},
        {"CONVJIT_SIMULATOR_VERSION=11080", "too old: it has CUDA 11.8; install"},
        {"CONVJIT_SIMULATOR_DEVICES=0", "finds no device; install"},
        {"CONVJIT_SIMULATOR_SM=70", "needs sm_75 or later"}}) {
    const Outcome outcome = command(environment, "run reorder input=1x1x3 --backend cuda");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, ::testing::ContainsRegex(message));
  }
}

TEST_F(SimulatedApi, AGpuLaterThanAllKnownRuns) {
  EXPECT_EQ(command("CONVJIT_SIMULATOR_SM=250", "run reorder input=1x1x3 --backend cuda --check").status, 0);
}

TEST_F(SimulatedApi, OnlyTheirOwnGenerationHasWarpgroups) {
  const std::string run = "run conv input=8x64x16x16 filters=64 kernel=1 layout=nhwc type=f16 --backend cuda --check";
  EXPECT_EQ(command("CONVJIT_SIMULATOR_SM=100", run).status, 0);
  EXPECT_THAT(command("CONVJIT_SIMULATOR_SM=100", run + " --isa sm_90a").output,
              HasSubstr("is not part of the sm_100"));
  EXPECT_THAT(command("", run + " --isa sm_90").output, HasSubstr("matrix=1"));
}

TEST_F(SimulatedApi, ShowNeedsNoDriver) {
  const std::string absent = "CONVJIT_CUDA_DRIVER=/absent.so", show = "show maxpool input=1x8x8x8 kernel=2 --as ";
  EXPECT_THAT(command(absent + " CONVJIT_NVRTC=/absent.so", show + "cuda").output, HasSubstr("__global__"));
  EXPECT_THAT(command(absent, show + "ptx --isa sm_120").output,
              ::testing::AllOf(HasSubstr(".target sm_120"), HasSubstr("% occupancy")));
}

TEST_F(SimulatedApi, ASecondProcessLoadsNoCompiler) {
  const ScratchFolder folder;
  const std::string environment = fmt::format("CONVJIT_CACHE_DIR= XDG_CACHE_HOME='{}'", folder.path.string());
  const auto loads_compiler = [&] {
    const Outcome outcome =
        command(environment + " LD_DEBUG=files", "run avgpool input=1x8x8 kernel=2 --backend cuda --check");
    EXPECT_EQ(outcome.status, 0);
    return outcome.output.find("libnvrtc") != std::string::npos;
  };
  EXPECT_TRUE(loads_compiler());
  EXPECT_FALSE(loads_compiler());
  EXPECT_THAT(command(environment, "cache list").output, HasSubstr("sm_90a  avgpool input=1x8x8"));
  std::filesystem::resize_file(*std::filesystem::directory_iterator(folder.path / "convjit"), 999);
  EXPECT_TRUE(loads_compiler());
  EXPECT_THAT(command(environment, "cache clear").output, HasSubstr("removed 1 entry"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path / "convjit"));
}

}  // namespace
}  // namespace cj::test
