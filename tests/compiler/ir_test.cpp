#include <numeric>

#include "compiler/ir/interpret.h"
#include "compiler/ir/verify.h"
#include "tests/compiler/small_program.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using namespace ir;

constexpr Variable first{0}, second{1};

TEST(Index, KeepsOneTermForEachVariable) {
  EXPECT_EQ(Index(second) * 3 + first + 2 - Index(second) * 3, Index(first) + 2);
  EXPECT_EQ((Index(second) * 6 + Index(first) * -4).granularity(), 2);
  EXPECT_EQ((Index(second) + first).terms().front().variable, first);
  EXPECT_TRUE((Index(first) * 0).is_constant());
}

TEST(Index, RangeFollowsTheSignOfEachCoefficient) {
  EXPECT_EQ(range_of(Index(first) * 2 - second + 1, {{0, 4}, {-1, 3}}), (Range{-2, 10}));
}

TEST(Index, OverflowIsAnError) {
  EXPECT_THAT(error_of([] { (void)(Index(first) * (int64_t{1} << 62) * 2); }), HasSubstr("overflow"));
  EXPECT_THAT(error_of([] { range_of(Index(first) * (int64_t{1} << 62), {{0, 2}}); }), HasSubstr("overflow"));
}

TEST(Index, DivisionRoundsDown) {
  EXPECT_EQ(evaluate(IndexOp::divide, -7, 2), -4);
  EXPECT_EQ(evaluate(IndexOp::modulo, -7, 2), 1);
}

TEST(Builder, DivisionStaysAffineWhereItCan) {
  const Program program = small_program([](Builder& builder, const Address&) {
    builder.loop(5, [&](const Index& i) {
      EXPECT_EQ(builder.divide(i * 8 + 5, 4), i * 2 + 1);
      EXPECT_EQ(builder.modulo(i * 8 + 5, 4), Index(1));
    });
  });
  EXPECT_EQ(count_of<Let>(program), 0);
}

TEST(Builder, ScratchBuffersFollowEachOtherOnCacheLines) {
  Builder builder(3);
  builder.scratch("shared", Scalar::f32, 5);
  builder.stage("stage", Phase::run, 3, [&](const Index&) { builder.task_scratch("own", Scalar::f64, 9); });
  const Program program = std::move(builder).finish();
  EXPECT_EQ(program.buffers[1].byte_offset, 64);
  EXPECT_EQ(argument_bytes(program, 3), 64 + 3 * (128 + 4096)) << "a page lies between tasks";
}

std::string broken_rule(const SmallBody& body) {
  return error_of([&] { verify(small_program(body)); }, Fault::internal);
}

TEST(Verifier, NamesTheBrokenRule) {
  EXPECT_THAT(broken_rule([](Builder& builder, const Address& data) {
                Value inner;
                builder.loop(2, [&](const Index&) { inner = builder.load(four_floats, data); });
                builder.store(inner, data);
              }),
              HasSubstr("within the block of"));
  EXPECT_THAT(broken_rule([](Builder& builder, const Address& data) {
                Index escaped;
                builder.loop(2, [&](const Index& i) { escaped = i; });
                builder.load(four_floats, data + escaped);
              }),
              HasSubstr("only where it is bound"));
  EXPECT_THAT(broken_rule([](Builder& builder, const Address&) {
                builder.load({Scalar::f32, 2}, builder.scratch("wide", Scalar::f64, 2));
              }),
              HasSubstr("at least as wide"));
  EXPECT_THAT(broken_rule([](Builder& builder, const Address& data) { builder.load(four_floats, data, 5); }),
              HasSubstr("from one lane to all"));
  EXPECT_THAT(broken_rule([](Builder& builder, const Address& data) {
                builder.load(four_floats, data) + builder.constant({Scalar::f32, 8}, 1);
              }),
              HasSubstr("the result's type"));
}

std::vector<float> interpreted(const SmallBody& body) {
  std::vector<float> data(small_elements);
  std::iota(data.begin(), data.end(), 0.0F);
  const Program program = small_program(body);
  verify(program);
  void* argument = data.data();
  interpret(program, program.stages[0], &argument, 0);
  data.resize(6);
  return data;
}

TEST(Interpreter, GivesStatementsTheirMeaning) {
  const std::vector<float> result = interpreted([](Builder& builder, const Address& data) {
    const Value sum = builder.constant(four_floats, 100);
    builder.loop(1, 4, [&](const Index& i) {
      builder.guard(i, {.min = 2}, [&] {
        builder.accumulate(sum, builder.broadcast(four_floats, data + i), builder.load(four_floats, data + 10, 2));
      });
    });
    builder.store(builder.shuffle(sum, builder.load(four_floats, data + 20), {1, 7, 2, 0}), data + 1, 3);
  });
  EXPECT_EQ(result, (std::vector<float>{0, 100 + 5 * 11, 23, 100, 4, 5}));
}

TEST(Interpreter, ChecksEveryAccess) {
  for (const int64_t offset : {int64_t{-1}, small_elements - 3}) {
    const auto stray = [&](Builder& builder, const Address& data) {
      builder.store(builder.constant(four_floats, 0), data + offset);
    };
    EXPECT_THAT(error_of([&] { interpreted(stray); }, Fault::internal), HasSubstr("data"));
  }
}

}  // namespace
}  // namespace cj::test
