// What a call leaves of the thread that makes it, and what it needs of it.
#include <pthread.h>
#include <xmmintrin.h>

#include <cfenv>

#include "templates/operators.h"
#include "tests/host/layer.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"

// Calls a stage with marks in the callee-saved registers, and returns the bits of them and of the direction flag that
// it changed.
extern "C" std::uint64_t changed_by(void* const* arguments, int64_t task, const void* code);
asm(R"(
  .pushsection .text
changed_by:
  .irp saved, rbx, rbp, r12, r13, r14, r15
    push %\saved
  .endr
  push %rax
  .set mark, 0x1000
  .irp saved, rbx, rbp, r12, r13, r14, r15
    mov $-mark, %\saved
    .set mark, mark + 0x1001
  .endr
  call *%rdx
  pushfq
  pop %rax
  and $0x400, %rax
  .set mark, 0x1000
  .irp saved, rbx, rbp, r12, r13, r14, r15
    xor $-mark, %\saved
    or %\saved, %rax
    .set mark, mark + 0x1001
  .endr
  pop %rcx
  .irp saved, r15, r14, r13, r12, rbp, rbx
    pop %\saved
  .endr
  ret
  .popsection
)");

namespace cj::test {
namespace {

constexpr unsigned sticky_flags = 0x3f, flushes_to_zero = 0x8040;

/// Rounding upward with no subnormals, until the end of the scope.
struct OddMode {
  explicit OddMode(int traps = 0) {
    std::fesetround(FE_UPWARD);
    _mm_setcsr(_mm_getcsr() | flushes_to_zero);
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(traps);
    mode = current();
  }
  ~OddMode() { std::fesetenv(FE_DFL_ENV); }
  bool is_kept() const { return current() == mode; }

  static std::array<unsigned, 3> current() {
    return {_mm_getcsr() & ~sticky_flags, static_cast<unsigned>(std::fegetround()),
            static_cast<unsigned>(fegetexcept())};
  }
  std::array<unsigned, 3> mode{};
};

/// Stands in for a kernel's code, and watches each task.
struct Watched : Executable {
  void run_task(size_t stage, void* const* arguments, int64_t task) const override {
    const OddMode mode;
    EXPECT_EQ(changed_by(arguments, task, code->code_of(stage).data()), 0U);
    EXPECT_TRUE(mode.is_kept());
  }
  size_t bytes() const override { return code->bytes(); }

  std::unique_ptr<const Executable> code;
};

std::vector<Family> all_families() {
  std::vector<Family> all = families;
  all.push_back(Family::sparse);
  return all;
}

TEST(Registers, KernelsKeepTheCalleeSavedAndTheFloatingPointMode) {
  for (const Family family : all_families()) {
    for (int seed = 0; seed < cases(5, 50); ++seed) {
      const auto problem = parse_problem(random_problem(family, seed, 1e6));
      const std::string options = native_options()[seed % native_options().size()] + " threads=1";
      SCOPED_TRACE(problem->canonical() + "  " + options);
      const auto kernel = std::const_pointer_cast<Kernel>(specialize(*problem, parse_options(options)));
      auto watched = std::make_unique<Watched>();
      watched->code = std::move(kernel->code);
      kernel->code = std::move(watched);
      measure::Trial(kernel, measure::random_tensors(*problem, seed)).run();
    }
  }
}

TEST(Registers, CompilingNeitherFeelsNorChangesTheHostsMode) {
  const std::string problem = std::string(Layer::usual) + " act=gelu accumulate=0.1";
  cj_cache_clear();
  const std::vector<float> ones(32 * 32 * 32, 1.0F / 3);
  const auto result = [&] {
    const convjit::Kernel kernel(problem, "threads=1");
    std::vector<float> y = ones;
    const convjit::Buffer packed = kernel.prepare({.w = ones.data()});
    kernel.run({.x = ones.data(), .bias = ones.data(), .y = y.data(), .packed = packed.data()});
    return y;
  };
  const std::vector<float> expected = result();
  cj_cache_clear();
  {
    const OddMode mode(FE_ALL_EXCEPT);
    const convjit::Kernel cached(problem, "threads=1");
    EXPECT_TRUE(mode.is_kept());
  }
  EXPECT_EQ(result(), expected);
}

TEST(Stack, AQuarterOfAMebibyteIsEnoughToCompileAndRun) {
  const auto work = [](void*) -> void* {
    for (const Family family : all_families()) {
      for (int seed = 0; seed < cases(6, 60); ++seed) {
        const bool interprets = seed % 6 == 5;
        Checker(random_problem(family, seed, interprets ? 1e3 : 1e6),
                (interprets ? "backend=interpreter" : native_options()[seed % native_options().size()]) + " threads=1")
            .check_each_variant();
      }
    }
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, 256 << 10), 0);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, work, nullptr), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

}  // namespace
}  // namespace cj::test
