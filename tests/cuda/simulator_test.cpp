// The simulator must catch each planted fault, and pass the same kernel without it.
#include <bit>
#include <numeric>

#include "compiler/cuda/nvrtc.h"
#include "runtime/cuda/device.h"
#include "tests/simulator/client.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using cuda::driver;

class Simulator : public ::testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("CONVJIT_TEST_GPU")) GTEST_SKIP() << "a fault would end CUDA for the process";
    std::iota(numbers.begin(), numbers.end(), 0.0F);
    memory = cuda::allocate(device(), sizeof numbers);
    cuda::upload(device(), memory, numbers.data(), sizeof numbers);
    simulator::take_counters();
  }
  void TearDown() override {
    if (!IsSkipped()) simulator::recover();
  }

  static const cuda::Device& device() { return cuda::Device::numbered(0); }

  /// Runs 64 threads t on the 64 numbers x, with 8 KiB of shared memory s.
  void run(const std::string& body) {
    const std::string source =
        "extern __shared__ char shared[];\nextern \"C\" __global__ void kernel(float* x) { float* s = (float*)shared; "
        "int t = threadIdx.x; " +
        body + "}";
    const cuda::Entered entered(device());
    void *module = nullptr, *function = nullptr, *parameter = static_cast<void*>(&memory);
    driver().check(driver().module_load(&module, cuda::compile(source, "sm_90a").ptx.c_str()), "load");
    driver().check(driver().module_get_function(&function, module, "kernel"), "find");
    driver().check(driver().launch(function, 1, 1, 1, 64, 1, 1, 8192, nullptr, &parameter, nullptr), "launch");
    cuda::download(device(), numbers.data(), memory, sizeof numbers);
  }
  std::string fault_of(const std::string& body) {
    simulator::recover();
    return error_of([&] { run(body); }, Fault::device);
  }

  std::array<float, 64> numbers{};
  void* memory = nullptr;
};

TEST_F(Simulator, CatchesAMissingBarrier) {
  run("s[t] = x[t]; __syncthreads(); x[t] = s[63 - t];");
  EXPECT_EQ(numbers[1], 62);
  EXPECT_THAT(fault_of("s[t] = x[t]; x[t] = s[63 - t];"), HasSubstr("a race"));
  EXPECT_THAT(fault_of("s[t] = x[t]; __syncthreads(); x[t] = s[t ^ 1]; s[t] = 0;"), HasSubstr("another thread read"));
  EXPECT_THAT(fault_of("if (t < 40) __syncthreads();"), HasSubstr("only some of the threads"));
}

TEST_F(Simulator, CatchesARaceInGlobalMemory) {
  run("x[t] += 1;");
  EXPECT_THAT(fault_of("x[t / 2] = t;"), HasSubstr("a race in global memory"));
  EXPECT_THAT(fault_of("x[t] = x[63 - t];"), HasSubstr("a race in global memory"));
}

TEST_F(Simulator, CatchesAStrayAccess) {
  EXPECT_THAT(fault_of("x[t] = x[t + 1];"), HasSubstr("outside every allocation"));
  EXPECT_THAT(error_of([&] { run(""); }, Fault::device), HasSubstr("outside every allocation")) << "a fault lasts";
  EXPECT_THAT(fault_of("x[t] = x[t - 1];"), HasSubstr("outside every allocation"));
  EXPECT_THAT(fault_of("x[t] = s[t + 1985];"), HasSubstr("outside the shared memory"));
}

TEST_F(Simulator, CatchesAMisalignedVector) {
  run("if (t == 0) *(float4*)x = *(float4*)(x + 4);");
  EXPECT_EQ(numbers[3], 7);
  EXPECT_THAT(fault_of("if (t == 0) *(float4*)x = *(float4*)(x + 6);"), HasSubstr("16 bytes is misaligned"));
}

TEST_F(Simulator, CatchesAMissingContext) {
  cuda::Driver::Pointer more = 0;
  EXPECT_THAT(error_of([&] { driver().check(driver().allocate(&more, 4), "allocate"); }, Fault::device),
              HasSubstr("has no context"));
}

TEST_F(Simulator, RefusesAnUnknownInstruction) {
  EXPECT_THAT(fault_of("atomicAdd(x, 1.0f);"), HasSubstr("does not know this instruction"));
}

TEST_F(Simulator, ExtendsThePiecesOfADotProductByTheirSigns) {
  run(R"(int a = 0xfffe0003 + t, b = 0x04ff0280, d, e;
         asm("dp2a.lo.s32.u32 %0, %2, %3, 1; dp2a.hi.u32.s32 %1, %2, %3, 0;" : "=r"(d), "=r"(e) : "r"(a), "r"(b));
         if (t == 0) x[0] = d, x[1] = e;)");
  EXPECT_EQ(numbers[0], 3 * 128 - 2 * 2 + 1);
  EXPECT_EQ(numbers[1], -3 + 65534 * 4);
}

TEST_F(Simulator, DelaysACopyUntilItsWait) {
  const std::string copy =
      R"(asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"((unsigned)__cvta_generic_to_shared(s + t)), "l"(x + t) : "memory");)";
  const auto run_sparing = [&](int groups) {
    run(fmt::format(R"({} asm volatile("cp.async.commit_group;"); asm volatile("cp.async.wait_group {};" ::: "memory");
                       __syncthreads(); x[t] = s[63 - t];)",
                    copy, groups));
  };
  run_sparing(0);
  EXPECT_EQ(numbers[0], 63);
  run_sparing(1);
  EXPECT_TRUE(std::isnan(numbers[0]));
}

TEST_F(Simulator, CatchesAnMbarrierThatNeverOpens) {
  const auto waiting_for = [](int bytes) {
    return fmt::format(R"(const unsigned b = __cvta_generic_to_shared(s);
        if (t == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(b));
        __syncthreads();
        if (t == 63) asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], {};" :: "r"(b));
        asm volatile("{{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%0], 0; }}" :: "r"(b));
        x[t] = 100;)",
                       bytes);
  };
  run(waiting_for(0));
  EXPECT_EQ(numbers[0], 100);
  EXPECT_THAT(fault_of(waiting_for(16)), HasSubstr("an mbarrier never opens"));
}

TEST_F(Simulator, CatchesAWriteUnderAWarpgroup) {
  const auto sparing = [](int groups) {
    return fmt::format(R"(float d[4] = {{}};
        asm volatile("wgmma.fence.sync.aligned;");
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {{%0, %1, %2, %3}}, %4, %4, 1, 1, 1;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                     : "l"(0x4000004000000000 + __cvta_generic_to_shared(s) / 16));
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned {};" ::: "memory");
        __syncthreads();
        s[t] = 0;)",
                       groups);
  };
  run(sparing(0));
  EXPECT_THAT(fault_of(sparing(1)), HasSubstr("a warpgroup may still be reading"));
}

TEST_F(Simulator, HidesItsMemoryFromTheHost) { EXPECT_DEATH(*static_cast<volatile float*>(memory) = 1, ""); }

TEST_F(Simulator, CountsSectorsAndConflicts) {
  run("if (t < 8) x[8 * t] = 1;");
  const simulator::Counters sparse = simulator::take_counters();
  EXPECT_EQ(std::pair(sparse.used_bytes, sparse.sector_bytes), std::pair(32L, 256L));
  for (const auto& [step, wavefronts] : {std::pair{0, 1}, {1, 1}, {2, 2}, {32, 32}}) {
    run(
        fmt::format("float sum = 0;\n#pragma unroll 1\nfor (int i = 0; i < 10; ++i) sum = fmaf(sum, sum, s[{} * t + "
                    "i]);\nx[t] = sum;",
                    step));
    const simulator::Counters counters = simulator::take_counters();
    EXPECT_EQ(counters.multiply_adds, 20);
    EXPECT_EQ(counters.least_wavefronts, 20);
    EXPECT_EQ(counters.wavefronts, 20 * wavefronts);
  }
}

}  // namespace
}  // namespace cj::test
