// The limits that docs/compatibility.md states, and growth below them.
#include "compiler/ir/builder.h"
#include "compiler/x86/x86.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/lists/problem_list.h"
#include "templates/operators.h"
#include "tests/command.h"
#include "tests/runtime/throws.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

class Limits : public Command {
 protected:
  /// With 100 MB of addresses, and a second of the processor.
  void expect_refusal(const std::string& arguments, const std::string& message) const {
    const Outcome outcome = in_folder("ulimit -v 100000; ulimit -t 1; convjit " + arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }
};

TEST_F(Limits, ProblemsPastThemAreRefusedUnderAMemoryCap) {
  for (const std::string kind : {"conv filters=1", "maxpool", "avgpool pass=backward"})
    expect_refusal("run " + kind + " input=1x1x8 kernel=1250999896764 pad=same", "too many taps: the limit is 2^36");
  expect_refusal("run conv_transpose input=1x1x8 filters=1 kernel=1250999896764", "too many taps");
  expect_refusal("run maxpool input=1x1x8x8x8 kernel=4097 pad=same", "too many taps");
  expect_refusal("run reorder input=1x1x1099511627777", "x has an extent of 1099511627777, and the limit is 2^40");
  expect_refusal("run maxpool input=1x1x8 output=1250999896764", "y has an extent of");
  expect_refusal("run pad input=1x1x8 pad=1250999896764", "y has an extent of");
  expect_refusal("run reorder input=1x1x1 " + std::string(70'000, 'a'), "and the limit is 65536");
}

TEST_F(Limits, FilesPastThemAreRefusedUnderAMemoryCap) {
  ASSERT_EQ(in_folder("truncate -s 2G huge").status, 0);
  for (const std::string reader : {"bench ", "import ", "db list ", "show reorder input=1x1x1 --db "}) {
    expect_refusal(reader + "huge", "'huge' is longer than the limit of 1073741824 bytes");
    expect_refusal(reader + "/dev/zero", "has a line longer than the limit of 1048576 bytes");
  }
  expect_refusal("run reorder input=1x1x1 --in x=huge", "'huge' is longer than the limit");
}

TEST_F(Limits, TheyAreInclusive) {
  EXPECT_NO_THROW(convjit::Kernel("reorder input=1x1x1099511627776"));
  EXPECT_NO_THROW(convjit::Kernel("maxpool input=1x1x8x8x8 kernel=4096 pad=same"));
  std::string longest = "reorder input=1x1x1";
  longest.resize(65536, ' ');
  EXPECT_NO_THROW(convjit::Kernel{longest});
  EXPECT_THAT([&] { convjit::Kernel{longest + ' '}; }, throws("the problem has 65537 bytes", CJ_UNSUPPORTED));
  EXPECT_THAT([&] { convjit::Kernel(longest, longest + ' '); }, throws("options has 65537 bytes", CJ_UNSUPPORTED));
  write_file(path("lines"), "a\n" + std::string(1 << 20, '#') + '\n' + std::string(1 << 20, '#'));
  EXPECT_NO_THROW(read_file(path("lines")));
  write_file(path("lines"), "a\n" + std::string((1 << 20) + 1, '#') + '\n');
  EXPECT_THAT(error_of([&] { read_file(path("lines")); }, Fault::unsupported), HasSubstr("a line longer"));
}

TEST_F(Limits, CodeIsBounded) {
  ir::Builder builder(0);
  for (size_t i = 0; i < ir::most_values; ++i) builder.constant({}, 0);
  EXPECT_THAT(error_of([&] { builder.constant({}, 0); }, Fault::unsupported), HasSubstr("limit of 262144"));
  const ir::Address x = builder.argument(1, "x", ir::Scalar::f32, 1, false, 4);
  for (size_t i = ir::most_values; i < ir::most_statements; ++i) builder.prefetch(x, 1);
  EXPECT_THAT(error_of([&] { builder.prefetch(x, 1); }, Fault::unsupported), HasSubstr("limit of 1048576"));
}

/// A layer with 484 phases, whose plans are ranked as if a large code were a merit.
class PrefersPhases : public Problem {
 public:
  PrefersPhases() : PrefersPhases(parse_problem(text)) {}
  double operations() const override { return real_->operations(); }
  Plans<Operands> plans(const Target& target, const Query& query) const override {
    Plans<Operands> plans = real_->plans(target, query);
    if (!query.schedule) plans.insert(plans.begin(), real_->plans(target, {.schedule = phases}).front());
    plans.resize(std::min(plans.size(), query.limit));
    return plans;
  }

  static constexpr const char* text = "conv input=1x303x22x352 filters=3 kernel=44 stride=22 pad=22 pass=backward_data";
  static constexpr const char* phases =
      "direct:tile=10,vectors=2,chunk=3,panels=10,depth=1,rows=1,columns=16,staged=1,order=0,fetch_x=0,fetch_w=0,tasks="
      "1";

 private:
  explicit PrefersPhases(std::unique_ptr<const Problem> real) : Problem(*real), real_(std::move(real)) {}
  std::unique_ptr<const Problem> real_;
};

TEST_F(Limits, TheDefaultPassesOverAPlanWithTooMuchCode) {
  const Options options = parse_options_offline("isa=avx512 threads=1");
  const PrefersPhases problem;
  const std::string first = problem.candidates(options.target, 1).front().schedule;
  EXPECT_THAT(error_of([&] { problem.build(first, options.target); }, Fault::unsupported), HasSubstr("limit of"));
  const Scheduled plan = plan_for(problem, options);
  EXPECT_NE(plan.schedule, first);
  EXPECT_EQ(plan.schedule, default_schedule(problem, options));
}

TEST(Growth, CodeDoesNotFollowTheStrides) {
  const Options options = parse_options_offline("isa=avx2 threads=1");
  for (const std::string pass : {"forward", "backward_data", "backward_filter"}) {
    const std::string tensor = pass == "backward_data" ? "dx" : "x";
    for (const char* window : {"kernel=1", "kernel=1 stride=16", "kernel=3 groups=64"}) {
      for (const char* strides : {"16777217x10x1", "1x16777217x2", "64x1x16777217", "1099511627x16777217x65537"}) {
        const auto problem = parse_problem(
            fmt::format("conv input=2x64x2 pad=1 filters=64 {} pass={} {}.strides={}", window, pass, tensor, strides));
        const ir::Program program = plan_for(*problem, options).program;
        for (const ir::Stage& stage : program.stages)
          EXPECT_LT(x86::compile(program, stage, options.target).size(), 1 << 16) << problem->canonical();
      }
    }
  }
}

// Each would take minutes if the taps in the padding were visited.
TEST(Growth, TapsInThePaddingCostNothing) {
  const std::string window = " input=1x1x4 kernel=60000000000 stride=1 pad=same";
  const measure::Array four{1, 2, 3, 4};
  EXPECT_THAT(run_on("maxpool" + window, {{"x", four}})["y"], ::testing::Each(4));
  EXPECT_THAT(run_on("avgpool pass=backward" + window, {{"dy", four}})["dx"], ::testing::Each(2.5));
}

TEST(Growth, CodeStaysAndScratchFollowsTheWorkAtTenTimesResNet) {
  const Options options = parse_options("threads=2");
  for (const std::string pass : {"w.constant=1", "pass=backward_data", "pass=backward_filter"}) {
    const std::string keys = pass + (pass == "pass=backward_data" ? " layout=nchw" : " layout=nhwc");
    // Code, then scratch, of all layers: as they are, with ten times the sides, and with ten times the batch too.
    std::array<std::array<size_t, 3>, 2> bytes{};
    for (const auto& listed : parse_problem_list(read_file(SOURCE_DIR "/bench/workloads/resnet50.txt"), "", keys)) {
      const std::string& text = listed.problem->canonical();
      const std::vector<int64_t> shape = Field{"", split_words(text)[1].substr(6)}.integers(1);
      for (int size = 0; size < 3; ++size) {
        const int64_t side = shape[2] * (size > 0 ? 10 : 1);
        const std::string input = fmt::format("input={}x{}x{}x{}", size > 1 ? 10 : 1, shape[1], side, side);
        const auto kernel = specialize(*parse_problem(with_keys(text, input)), options);
        bytes[0][size] += kernel->code->bytes();
        bytes[1][size] += kernel->arguments.back().bytes();
      }
    }
    EXPECT_THAT(bytes[0], ::testing::Each(::testing::Lt(2 * bytes[0][0]))) << keys;
    EXPECT_LT(bytes[1][1], 100 * bytes[1][0]) << keys;
    EXPECT_LT(bytes[1][2], 2 * bytes[1][1]) << keys;
  }
}

}  // namespace
}  // namespace cj::test
