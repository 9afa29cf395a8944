#include "compiler/passes/passes.h"

#include "tests/compiler/small_program.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using namespace ir;

/// Sums a window of `taps` around each of `length` positions.
Program window_sum(int64_t length, int64_t taps) {
  return small_program([&](Builder& builder, const Address& data) {
    const auto position = [&](const Index& i) {
      const Value sum = builder.constant(four_floats, 0);
      for (int64_t tap = -taps / 2; tap <= taps / 2; ++tap) {
        builder.guard(i + tap, {0, length - 1},
                      [&] { builder.assign(sum, sum + builder.broadcast(four_floats, data + i + tap)); });
      }
      builder.store(sum, data + i + length, 1);
    };
    builder.loop(length, position, true);
  });
}

TEST(Partition, PeelsEdgesAndLeavesNoGuard) {
  const Program program = passes::partition(window_sum(100, 3));
  EXPECT_EQ(count_of<Guard>(program), 0);
  EXPECT_EQ(count_of<Loop>(program), 1);
  EXPECT_EQ(count_of<Load>(program), 2 + 3 + 2);
}

TEST(Partition, KeepsGuardsInWideEdges) {
  const Program program = passes::partition(window_sum(1000, 101));
  EXPECT_EQ(count_of<Loop>(program), 3);
  EXPECT_EQ(count_of<Guard>(program), 2 * 49);  // the outermost tap never holds in its edge
}

TEST(Partition, BoundsTheCodeOfDeepNests) {
  const Program nest = small_program([](Builder& builder, const Address& data) {
    const std::function<void(int)> level = [&](int depth) {
      if (depth == 0) return builder.store(builder.constant(four_floats, 1), data);
      const auto body = [&](const Index& i) {
        builder.guard(i, {3, 16}, [&] { level(depth - 1); }, [&] { level(depth - 1); });
      };
      builder.loop(20, body, true);
    };
    level(8);
  });
  EXPECT_LT(statement_count(passes::partition(nest).stages[0].body), 30000);
}

TEST(DeadCode, RemovesWhatNoStoreNeeds) {
  Program program = small_program([](Builder& builder, const Address& data) {
    const Value kept = builder.load(four_floats, data);
    builder.loop(9, [&](const Index& i) { builder.load(four_floats, data + builder.modulo(i, 4)) * kept; });
    builder.store(kept, data + 8);
  });
  passes::remove_dead_code(program);
  EXPECT_EQ(statement_count(program.stages[0].body), 2);
}

TEST(DeadCode, KeepsWhatTheNextIterationReads) {
  Program program = small_program([](Builder& builder, const Address& data) {
    const Value carried = builder.constant(four_floats, 0);
    builder.loop(9, [&](const Index& i) {
      builder.store(carried, data + i * 4);
      builder.assign(carried, carried + 1);
    });
  });
  const int64_t before = statement_count(program.stages[0].body);
  passes::remove_dead_code(program);
  EXPECT_EQ(statement_count(program.stages[0].body), before);
}

}  // namespace
}  // namespace cj::test
