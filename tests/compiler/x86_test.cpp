#include <sys/mman.h>

#include <cmath>
#include <numbers>

#include "compiler/executable/executable.h"
#include "compiler/ir/math.h"
#include "tests/compiler/small_program.h"
#include "tests/compiler/spills.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using namespace ir;

/// `hot` sums in a loop, while `cold` values wait for its end.
x86::Function allocated(int hot, int cold) {
  const Program program = small_program([&](Builder& builder, const Address& data) {
    std::vector<Value> values(hot + cold);
    for (int i = 0; i < hot + cold; ++i) values[i] = builder.load(four_floats, data + 4 * i);
    builder.loop(100, [&](const Index& step) {
      const Value factor = builder.broadcast(four_floats, data + step);
      for (int i = 0; i < hot; ++i) builder.accumulate(values[i], factor, factor);
    });
    for (int i = 0; i < hot + cold; ++i) builder.store(values[i], data + 4 * i);
  });
  x86::Function function = x86::select(program, program.stages[0], avx2_target());
  x86::allocate(function, x86::general_register_count, 16);
  return function;
}

TEST(Allocator, UsesEveryRegisterBeforeItSpills) {
  EXPECT_EQ(allocated(15, 0).stack_bytes, 0);
  EXPECT_GT(hot_spills(allocated(16, 0)), 0);
}

TEST(Allocator, SpillsColdValuesFirst) {
  const x86::Function function = allocated(12, 20);
  EXPECT_GT(function.stack_bytes, 0);
  EXPECT_EQ(hot_spills(function), 0);
}

TEST(Emitter, ReachesPastTwoGibibytes) {
  constexpr int64_t far = int64_t{3} << 28, elements = 3 * far;
  Builder builder(1);
  const Address data = builder.argument(0, "data", Scalar::f32, elements, true);
  builder.stage("far", Phase::run, 1, [&](const Index&) {
    builder.loop(2, [&](const Index& i) {
      builder.store(builder.load(four_floats, data + i * far) + 1, data + (i + 1) * far, 3);
    });
  });
  void* memory = mmap(nullptr, elements * sizeof(float), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  make_executable(x86::compile(std::move(builder).finish(), avx2_target()))->run_task(0, &memory, 0);
  const std::span last(static_cast<const float*>(memory) + 2 * far, 4);
  EXPECT_EQ(std::vector(last.begin(), last.end()), (std::vector<float>{2, 2, 2, 0}));
  munmap(memory, elements * sizeof(float));
}

TEST(Emitter, StreamsToMemoryOfAnyAlignment) {
  if (!host().runs(Isa::avx512)) GTEST_SKIP() << "only AVX-512 stores whole cache lines";
  constexpr Type line{Scalar::f32, 16};
  constexpr int lines = 3, written = lines * line.lanes;
  const Program program = small_program([&](Builder& builder, const Address& data) {
    builder.stream(data);
    builder.loop(lines, [&](const Index& i) { builder.store(builder.number(line, i + 1), data + i * line.lanes); });
  });
  const Target target = avx512_target();
  EXPECT_EQ(std::ranges::count(x86::select(program, program.stages[0], target).code, x86::Opcode::store_streamed,
                               &x86::Instruction::opcode),
            1);
  const auto code = make_executable(x86::compile(program, target));
  for (int first = 0; first < line.lanes; ++first) {
    alignas(cache_line_bytes) std::array<float, written + line.lanes> memory{}, expected{};
    for (int i = 0; i < written; ++i) expected[first + i] = static_cast<float>(floor_divide(i, line.lanes) + 1);
    void* const data = &memory[first];
    code->run_task(0, &data, 0);
    EXPECT_EQ(memory, expected) << first;
  }
}

template <class Number>
void expect_close(Value (*function)(Value), long double (*exact)(long double), double least, double most, double ulps) {
  constexpr int64_t count = 4000;
  constexpr Type type{sizeof(Number) == 4 ? Scalar::f32 : Scalar::f64, 4};
  Builder builder(1);
  const Address data = builder.argument(0, "data", type.scalar, count, true);
  builder.stage("map", Phase::run, 1, [&](const Index&) {
    builder.loop(count / 4,
                 [&](const Index& i) { builder.store(function(builder.load(type, data + i * 4)), data + i * 4); });
  });
  std::vector<Number> inputs{NAN, INFINITY, -INFINITY, 1e30F, -1e30F, 1e-20F, 0};
  while (std::ssize(inputs) < count)
    inputs.push_back(static_cast<Number>(least + (most - least) * static_cast<double>(inputs.size()) / count));
  std::vector<Number> results = inputs;
  void* argument = results.data();
  make_executable(x86::compile(std::move(builder).finish(), avx2_target()))->run_task(0, &argument, 0);

  EXPECT_TRUE(std::isnan(results[0]));
  for (int64_t i = 1; i < count; ++i) {
    const auto wanted = static_cast<Number>(exact(inputs[i]));
    if (results[i] == wanted) continue;
    ASSERT_LT(std::abs(results[i] / wanted - 1), ulps * std::numeric_limits<Number>::epsilon()) << "at " << inputs[i];
  }
}

TEST(Math, Exp) {
  expect_close<float>(ir::exp, expl, -86, 87, 2);
  expect_close<double>(ir::exp, expl, -700, 700, 2);
}

TEST(Math, Tanh) {
  expect_close<float>(ir::tanh, tanhl, -12, 12, 4);
  expect_close<double>(ir::tanh, tanhl, -25, 25, 4);
}

// Rounding x * x / 2 alone costs about that many units in the tail.
TEST(Math, NormalDistribution) {
  const auto exact = [](long double x) { return erfcl(-x / std::numbers::sqrt2_v<long double>) / 2; };
  expect_close<float>(normal_cdf, exact, -8, 8, 40);
  expect_close<double>(normal_cdf, exact, -8, 8, 40);
}

}  // namespace
}  // namespace cj::test
