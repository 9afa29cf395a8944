// What NVRTC makes of the generated source. These need no driver.
#include <cuda_occupancy.h>

#include "bench/benchmarks.h"
#include "compiler/cuda/architecture.h"
#include "compiler/cuda/nvrtc.h"
#include "runtime/jit/specializer.h"
#include "templates/operators.h"
#include "tests/support.h"

namespace cj::test {
namespace {

void expect_no_spill(const Problem& problem, const std::string& isa) {
  const Options options = parse_options_offline("backend=cuda isa=" + isa);
  const std::string schedule = default_schedule(problem, options);
  SCOPED_TRACE(problem.canonical() + "  " + options.isa + " " + schedule);
  const cuda::Source source = cuda::write_source(lowered_program(problem, schedule, options.target));
  EXPECT_THAT(source.text, ::testing::Not(::testing::AnyOf(HasSubstr("#include"), HasSubstr("atomic"))));
  const cuda::Binary binary = cuda::compile(source.text, isa);
  EXPECT_TRUE(binary.cubin.starts_with("\177ELF"));
  for (const cuda::Launch& launch : source.launches) {
    for (const std::string& function : {launch.function, launch.narrow_function}) {
      const auto [registers, stack_bytes, spilled_bytes] = cuda::resources_of(binary, function);
      EXPECT_GT(registers, 0);
      EXPECT_EQ(stack_bytes + spilled_bytes, 0) << function;
    }
  }
}

class GpuCode : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(GpuCode, WorkloadsCompileWithNoSpillAndNoStack) {
  int number = std::stoi(std::get<0>(GetParam()).substr(3));
  for (const char* list : {"resnet50", "mobilenet_v2", "vgg16", "assorted", "unusual", "pooling"}) {
    for (const ListedProblem& listed : bench::all_passes(list, "layout=" + std::get<1>(GetParam()))) {
      if (++number % cases(41, 1) == 0) expect_no_spill(*listed.problem, std::get<0>(GetParam()));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cuda, GpuCode,
                         ::testing::Combine(::testing::Values("sm_80", "sm_90a"), ::testing::Values("nhwc", "nchw")));

TEST(GpuArchitectures, AllCompile) {
  for (const Gpu& gpu : cuda::known_gpus()) {
    expect_no_spill(*parse_problem("conv input=8x64x28x28 filters=64 kernel=3 pad=1 layout=nhwc type=bf16 act=gelu"),
                    cuda::isa_of(gpu));
  }
}

// The assembler adds a fence that is missing, or runs the products one by one, and only says so in its log.
TEST(GpuArchitectures, WarpgroupsNeedNoMending) {
  const Options options = parse_options_offline("backend=cuda isa=sm_90a");
  for (const char* keys : {"input=8x64x28x28 kernel=1 type=f16", "input=8x128x28x28 kernel=1 type=bf16",
                           "input=32x128x28x28 kernel=3 math=tf32", "input=32x128x28x28 kernel=3 type=s8",
                           "input=32x128x28x28 kernel=3 type=f16 pass=backward_filter"}) {
    SCOPED_TRACE(keys);
    const std::unique_ptr<const Problem> problem = parse_problem(fmt::format("conv filters=128 layout=nhwc {}", keys));
    const ir::Program program = lowered_program(*problem, default_schedule(*problem, options), options.target);
    const cuda::Binary binary = cuda::compile(cuda::write_source(program).text, options.isa);
    EXPECT_THAT(binary.log, ::testing::Not(HasSubstr("(C75")));
    const size_t fence = binary.ptx.find("wgmma.fence"), product = binary.ptx.find("wgmma.mma_async");
    ASSERT_LT(fence, product);
    EXPECT_THAT(binary.ptx.substr(fence, product - fence), ::testing::Not(HasSubstr("0f00000000")));
  }
}

TEST(GpuArchitectures, LargeTensorsGetLongIndices) {
  const auto source_of = [](const char* text) {
    const std::unique_ptr<const Problem> problem = parse_problem(text);
    const Options options = parse_options_offline("backend=cuda");
    return cuda::write_source(lowered_program(*problem, default_schedule(*problem, options), options.target)).text;
  };
  EXPECT_THAT(source_of("maxpool input=64x64x1024x1024 kernel=2"), HasSubstr("LL * i"));
  EXPECT_THAT(source_of("maxpool input=16x64x1024x1024 kernel=2"), ::testing::Not(HasSubstr("LL * i")));
}

TEST(GpuArchitectures, OccupancyAgreesWithTheToolkit) {
  for (const Gpu& gpu : cuda::known_gpus()) {
    const int generation = gpu.generation;
    cudaOccDeviceProp device;
    device.computeMajor = generation / 10;
    device.computeMinor = generation % 10;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = static_cast<int>(gpu.threads);
    device.regsPerBlock = device.regsPerMultiprocessor = static_cast<int>(gpu.registers);
    device.warpSize = 32;
    device.numSms = 1;
    device.sharedMemPerBlock = 48 << 10;
    device.sharedMemPerMultiprocessor = gpu.shared_bytes;
    device.sharedMemPerBlockOptin = gpu.task_shared_bytes;
    device.reservedSharedMemPerBlock = gpu.shared_bytes - gpu.task_shared_bytes;
    for (const auto& [threads, registers, shared] :
         {std::array{256, 32, 0}, {32, 20, 0}, {128, 130, 9000}, {64, 70, 33000}, {256, 200, 60000}}) {
      cudaOccFuncAttributes function;
      function.maxThreadsPerBlock = threads;
      function.numRegs = registers;
      function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
      function.maxDynamicSharedSizeBytes = shared;
      const cudaOccDeviceState state;
      cudaOccResult result{};
      ASSERT_EQ(cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, threads, shared),
                CUDA_OCC_SUCCESS)
          << generation;
      EXPECT_EQ(gpu.resident_tasks(threads, registers, shared), result.activeBlocksPerMultiprocessor)
          << generation << " " << threads;
    }
  }
}

}  // namespace
}  // namespace cj::test
