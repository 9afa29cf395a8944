// Every schedule must compute the same convolution, and touch nothing but its arguments' elements.
#include <algorithm>
#include <cstring>
#include <set>

#include "compiler/ir/verify.h"
#include "runtime/cli/reference.h"
#include "runtime/specializer.h"
#include "tests/templates/random_problem.h"

namespace cj::test {
namespace {

using Side = cli::GuardedMemory::Side;

/// Tries schedules of one problem on the same data.
class Checker {
 public:
  Checker(const std::string& text, std::string_view options)
      : problem_(parse_problem(text)), options_(parse_options(options)) {
    tensors_ = cli::random_tensors(problem_->arguments(), text.size());
  }

  /// Small caches make small problems take the schedules of large ones.
  void shrink_caches() {
    options_.target.l1_bytes = 4 << 10;
    options_.target.l2_bytes = 32 << 10;
  }

  std::vector<Candidate> candidates() const { return problem_->candidates(options_.target, 100000); }

  void check(const std::string& schedule) {
    options_.schedule = schedule;
    SCOPED_TRACE(problem_->canonical() + "  " + options_.canonical());
    std::shared_ptr<const Kernel> kernel;
    ASSERT_NO_THROW(kernel = specialize(*problem_, options_));
    const cli::Trial trial(kernel, tensors_, ++checks_ % 2 == 0 ? Side::start : Side::end);
    if (checks_ == 1) {
      for (auto& [name, array] : tensors_) array = trial.read(name);  // elements of a view may share memory
      expected_ = cli::reference(kernel->problem, tensors_);
    }
    ASSERT_NO_THROW(trial.run());
    const size_t y = kernel->index_of("y");
    EXPECT_LE(cli::relative_error(trial.read("y"), expected_), cli::error_bound(kernel->arguments[y].scalar));
    check_between_elements(kernel->arguments[y], static_cast<const unsigned char*>(trial.pointers()[y]));
  }

  bool accepts(const std::string& schedule) const {
    try {
      problem_->build(schedule, options_.target);
      return true;
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::invalid) << error.what();
      return false;
    }
  }

 private:
  /// Gaps in a view stay as they were, and spare lanes become zero.
  static void check_between_elements(const Argument& y, const unsigned char* memory) {
    const int size = ir::bytes_of(y.scalar);
    const unsigned char filler = y.layout.block > 1 ? 0 : 0xff;
    std::vector<unsigned char> rest(memory, memory + y.bytes());
    cli::for_each_offset(y.layout, [&](int64_t offset) { std::fill_n(rest.begin() + offset * size, size, filler); });
    EXPECT_EQ(std::ranges::count(rest, filler), std::ssize(rest));
  }

  std::unique_ptr<const Problem> problem_;
  Options options_;
  cli::Arrays tensors_;
  cli::Expected expected_;
  int checks_ = 0;
};

std::string variant_of(const std::string& schedule) { return schedule.substr(0, schedule.find(':')); }

/// The schedule with other numbers in some of its knobs.
std::string mutated(Random& random, const std::string& schedule) {
  std::string text;
  for (const std::string_view knob : split(schedule, ',')) {
    const auto number = random.among<int64_t>({0, 1, 2, 3, random.between(1, 40), int64_t{1} << 30, int64_t{1} << 40});
    text += text.empty() ? "" : ",";
    text += random.one_in(3) ? fmt::format("{}={}", knob.substr(0, knob.find('=')), number) : std::string(knob);
  }
  return text;
}

class Schedules : public ::testing::TestWithParam<std::string> {
 protected:
  static std::string options(int seed) { return fmt::format("isa={} threads={}", GetParam(), 1 + seed % 3); }
};

TEST_P(Schedules, EveryCandidateMatchesTheReference) {
  std::set<std::string> variants;
  for (int seed = 0; seed < cases(300, 3000) && !HasFailure(); ++seed) {
    Checker checker(random_convolution(seed, 4e6), options(seed));
    if (seed % 2 == 0) checker.shrink_caches();
    for (const Candidate& candidate : checker.candidates()) {
      if (!HasFailure()) checker.check(candidate.schedule);
      variants.insert(variant_of(candidate.schedule));
    }
  }
  EXPECT_THAT(variants, ::testing::ElementsAre("depthwise", "direct", "plain", "planar", "winograd"));
}

TEST_P(Schedules, AnyNumbersAreRightOrRefused) {
  int accepted = 0;
  const int count = cases(300, 3000);
  for (int seed = 0; seed < count && !HasFailure(); ++seed) {
    Random random(seed);
    Checker checker(random_convolution(-1 - seed, 2e6), options(seed));
    const std::vector<Candidate> candidates = checker.candidates();
    for (int i = 0; i < 30 && !HasFailure(); ++i) {
      const std::string schedule = mutated(random, random.among(candidates).schedule);
      if (!checker.accepts(schedule)) continue;
      checker.check(schedule);
      ++accepted;
    }
  }
  EXPECT_GT(accepted, count);
}

TEST_P(Schedules, LongSumsStayAccurate) {
  for (const char* problem :
       {"conv input=1x3000000x1 filters=2 kernel=1", "conv input=1x1x2000001 filters=1 kernel=2000000",
        "conv input=1x60000x2x2 filters=8 kernel=1 layout=nhwc",
        "conv input=1x2048x12x12 filters=8 kernel=3 layout=nhwc", "conv input=1x400x38x38 filters=16 kernel=3 act=tanh",
        "conv input=1x40000x100 filters=32 kernel=1 act=tanh w.constant=1"}) {
    Checker checker(problem, options(0));
    for (const Candidate& candidate : checker.candidates()) checker.check(candidate.schedule);
  }
}

INSTANTIATE_TEST_SUITE_P(Native, Schedules, ::testing::ValuesIn(native_isas()),
                         [](const auto& test) { return test.param; });

// The interpreter verifies the program and checks each access, also for an instruction set that this processor lacks.
TEST(Interpreted, OneCandidateOfEachVariantMatchesTheReference) {
  for (int seed = 0; seed < cases(200, 2000) && !HasFailure(); ++seed) {
    Checker checker(random_convolution(seed, 1e5), fmt::format("backend=interpreter isa={} threads={}",
                                                               seed % 4 == 0 ? "avx2" : "avx512", 1 + seed % 3));
    std::set<std::string> seen;
    for (const Candidate& candidate : checker.candidates()) {
      if (seen.insert(variant_of(candidate.schedule)).second) checker.check(candidate.schedule);
    }
  }
}

}  // namespace
}  // namespace cj::test
