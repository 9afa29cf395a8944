#include "runtime/jit/cache.h"

#include <atomic>
#include <thread>

#include "runtime/jit/specializer.h"
#include "templates/operators.h"
#include "tests/support.h"

namespace cj::test {
namespace {

KernelCache::Shared small_kernel() {
  return specialize(*parse_problem("conv input=1x1x4 filters=1 kernel=1"), parse_options(""));
}

TEST(Cache, DropsTheKernelAskedForLongestAgo) {
  KernelCache cache;
  cache.find_or_compile("a", "spelt a", small_kernel);
  cache.find_or_compile("b", "spelt b", small_kernel);
  cache.set_limit(cache.bytes());
  EXPECT_TRUE(cache.find("spelt a"));
  cache.find_or_compile("c", "spelt c", small_kernel);
  EXPECT_TRUE(cache.find("a"));
  EXPECT_FALSE(cache.find("b"));
  EXPECT_FALSE(cache.find("spelt b"));
  cache.clear();
  EXPECT_EQ(cache.bytes(), 0U);
}

TEST(Cache, CompilesOnceForAKeyAndOutsideItsLock) {
  KernelCache cache;
  constexpr int askers = 6;
  std::atomic<int> compiles = 0, arrivals = 0;
  const auto slow_compile = [&] {
    ++compiles;
    while (arrivals < askers) std::this_thread::yield();  // until all have been through the lock
    return small_kernel();
  };
  std::array<KernelCache::Shared, askers> kernels;
  {
    std::array<std::jthread, askers> threads;
    for (int i = 0; i < askers; ++i)
      threads[i] = std::jthread([&, i] {
        EXPECT_FALSE(cache.find("key"));
        ++arrivals;
        kernels[i] = cache.find_or_compile("key", "key", slow_compile);
      });
  }
  EXPECT_EQ(compiles, 1);
  EXPECT_THAT(kernels, ::testing::Each(cache.find("key")));
}

TEST(Cache, ForgetsAFailure) {
  KernelCache cache;
  const auto failing = []() -> KernelCache::Shared { fail(Fault::out_of_memory, "for now"); };
  EXPECT_EQ(error_of([&] { cache.find_or_compile("key", "key", failing); }, Fault::out_of_memory), "for now");
  EXPECT_TRUE(cache.find_or_compile("key", "key", small_kernel));
}

TEST(Options, ChooseTheBestInstructionSetOrExplainWhyNot) {
  const Cpu old{"Old", Isa::x86_64}, narrow{"Narrow", Isa::avx2}, wide{"Wide", Isa::avx512}, arm{"Arm", Isa::aarch64};
  EXPECT_EQ(parse_options("threads=7", narrow).canonical(), "backend=x86 isa=avx2 threads=7 fallback=1");
  EXPECT_EQ(parse_options("", wide).isa, "avx512");
  EXPECT_EQ(parse_options("backend=interpreter", old).backend, Backend::interpreter);
  EXPECT_THAT(error_of([&] { parse_options("backend=x86", old); }, Fault::unsupported), HasSubstr("(Old) lacks AVX2"));
  EXPECT_EQ(parse_options("threads=1 fallback=0", old).canonical(), "backend=llvm isa=x86-64 threads=1");
  EXPECT_EQ(parse_options("threads=1 cpu=neoverse-n1", arm).destination(),
            "backend=llvm isa=aarch64 cpu=neoverse-n1 threads=1");
  EXPECT_EQ(parse_options("cpu=zen5", narrow).target.l1_bytes, 48 << 10);
  EXPECT_THAT(error_of([&] { parse_options("isa=x86-64", arm); }, Fault::unsupported), HasSubstr("(Arm) lacks x86-64"));
  EXPECT_THAT(error_of([&] { parse_options("backend=x86 isa=x86-64", wide); }), HasSubstr("needs backend=llvm"));
  EXPECT_THAT(error_of([&] { parse_options("isa=avx512", narrow); }, Fault::unsupported), HasSubstr("lacks AVX-512"));
  EXPECT_THAT(error_of([&] { parse_options("threads=0", wide); }), HasSubstr("threads=0 is out of range"));
}

}  // namespace
}  // namespace cj::test
