// Loads and stores of f16 and bf16 in each back end, against the host's conversions.
#include <numeric>

#include "compiler/ir/builder.h"
#include "compiler/ir/elements.h"
#include "runtime/jit/backends.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using namespace ir;

TEST(Halves, RoundToTheNearestEven) {
  const auto half = [](double number) { return static_cast<double>(Float16(number)); };
  EXPECT_EQ(half(2049), 2048);
  EXPECT_EQ(half(-2051), -2052);
  EXPECT_EQ(half(65519), 65504);
  EXPECT_EQ(half(65520), INFINITY);
  EXPECT_EQ(half(0x1.1p-25), 0x1p-24);
  EXPECT_EQ(half(0x1p-25), 0);
  EXPECT_TRUE(std::isnan(half(NAN)));
  EXPECT_EQ(static_cast<double>(BrainFloat16(259)), 260);
  EXPECT_EQ(static_cast<double>(BrainFloat16(0x1.02p127)), 0x1.02p127);
}

/// Copies `source` in vectors of f32, whose lengths take turns from 1 to the widest.
void expect_converted(Scalar from, void* source, int64_t size, Scalar to, const std::string& text) {
  const Options options = parse_options(text);
  const Type type{Scalar::f32, options.target.vector_bytes / 4};
  const int64_t round = type.lanes * (type.lanes + 1) / 2, rounds = size / round;
  Builder builder(2);
  const Address in = builder.argument(0, "in", from, size, false), out = builder.argument(1, "out", to, size, true);
  builder.stage("convert", Phase::run, 1, [&](const Index&) {
    builder.loop(rounds, [&](const Index& i) {
      // From the end, so that a store which is too long spoils its neighbour.
      for (int64_t count = 1, first = round - 1; count <= type.lanes; first -= ++count)
        builder.store(builder.load(type, in + (i * round + first), count), out + (i * round + first), count);
    });
    builder.loop(size % round, [&](const Index& i) {
      builder.store(builder.broadcast(type, in + (rounds * round + i)), out + (rounds * round + i), 1);
    });
  });
  std::vector<float> results(size);
  const std::array<void*, 2> arguments{source, results.data()};
  cpu_executable(std::move(builder).finish(), options, "halves")->run_task(0, arguments.data(), 0);
  for (int64_t i = 0; i < size; ++i) {
    float element = 0;
    write_element(to, &element, 0, read_element(from, source, i));
    const double expected = read_element(to, &element, 0), got = read_element(to, results.data(), i);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(got) : got == expected && std::signbit(got) == std::signbit(expected))
        << name_of(from) << " to " << name_of(to) << " with " << text << ": " << got << " for " << expected;
  }
}

TEST(Halves, EveryOneIsLoadedExactly) {
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const std::string& options : native_options()) {
    for (const Scalar half : {Scalar::f16, Scalar::bf16})
      expect_converted(half, all.data(), std::ssize(all), Scalar::f32, options);
  }
}

TEST(Halves, StoresRoundAtEveryTieAndKeepNaNs) {
  // Every tie of either type is a multiple of 2^12, and here each comes with its two neighbours.
  std::vector<std::uint32_t> bits;
  for (std::uint32_t i = 0; i < 1U << 20U; ++i) bits.insert(bits.end(), {(i << 12U) - 1, i << 12U, (i << 12U) + 1});
  for (const std::string& options : native_options()) {
    for (const Scalar half : {Scalar::f16, Scalar::bf16})
      expect_converted(Scalar::f32, bits.data(), std::ssize(bits), half, options);
  }
}

}  // namespace
}  // namespace cj::test
