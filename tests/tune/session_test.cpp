// Sessions whose workers are this program, with planted candidates.
#include "runtime/tools/tune/session.h"

#include "tests/scratch_folder.h"
#include "tests/support.h"
#include "tests/tune/made_up.h"
#include "tests/tune/saboteur.h"

namespace cj::test {
namespace {

using ::testing::Contains;

class Planted : public ::testing::TestWithParam<const char*>, tune::Observer {
 protected:
  ~Planted() override { unsetenv(sabotage_variable); }

  /// The harms go to the cost model's best schedules, in its order.
  tune::Job tune_with(const std::vector<std::string>& harms, double budget) {
    const std::vector<ListedProblem> list = list_or_problem(GetParam(), "");
    const Options options = parse_options("threads=1");
    std::string plot;
    for (size_t i = 0; const Candidate& candidate : list[0].problem->candidates(options.target, harms.size()))
      plot += fmt::format("{} {} ", planted.emplace_back(candidate.schedule), harms[i++]);
    setenv(sabotage_variable, plot.c_str(), 1);
    return tune::run_session(list, {options, folder.path / "db", tune::now(), budget}, *this).jobs.at(0);
  }

  ScratchFolder folder;
  std::vector<std::string> planted, notes;

 private:
  void progress(const tune::Job&, size_t, size_t, double) override {}
  void finished(const tune::Job&, size_t, size_t) override {}
  void note(const std::string& text) override { notes.push_back(text); }
};

TEST_P(Planted, AWrongACrashingAndAHangingCandidateCostOnlyThemselves) {
  const tune::Job job = tune_with({"slow", "idle", "crash", "hang"}, 8);
  const Record record = job.record.value_or(Record{});
  EXPECT_EQ(record.untuned.schedule, planted[0]);
  EXPECT_THAT(planted, ::testing::Not(Contains(record.tuned.schedule)));
  EXPECT_THAT(notes, Contains(HasSubstr(planted[1] + ": its result is wrong")));
  EXPECT_THAT(notes, Contains(HasSubstr(planted[2] + ": it crashed (Segmentation fault)")));
  EXPECT_THAT(notes, Contains(HasSubstr(planted[3] + ": it did not end")));
  EXPECT_EQ(read_file(folder.path / "db"), record.spell() + '\n');
}

TEST_P(Planted, ADefaultThatCrashesLeavesNoRecord) {
  const tune::Job job = tune_with({"crash"}, 30);
  EXPECT_THAT(job.failure ? job.failure->what() : "", HasSubstr("crashed"));
  EXPECT_FALSE(job.lacked_time);
  EXPECT_EQ(read_file(folder.path / "db"), "");
}

TEST_P(Planted, TheDeadlineStopsADefaultThatHangs) { EXPECT_TRUE(tune_with({"hang"}, 0.3).lacked_time); }

// The first is checked against the reference, and the second against its default.
INSTANTIATE_TEST_SUITE_P(Problems, Planted,
                         ::testing::Values("conv input=1x16x20x20 filters=16 kernel=3 layout=nhwc w.constant=1",
                                           "conv input=1x64x44x44 filters=64 kernel=3 layout=nhwc accumulate=1"));

TEST(Shards, CoverAListOnceWhetherCountedFromZeroOrOne) {
  const auto list = parse_problem_list(read_file(SOURCE_DIR "/bench/workloads/resnet50.txt"), "list");
  for (const int64_t count : {1, 4, 40}) {
    for (const int64_t first : {0, 1}) {
      std::multiset<int> lines;
      for (int64_t number = first; number < first + count; ++number) {
        const std::vector<ListedProblem> shard = tune::shard_of(list, {number, count});
        for (const ListedProblem& listed : shard) lines.insert(listed.line);
        EXPECT_TRUE(count != 4 || (shard.size() >= 4 && shard.size() <= 7)) << shard.size();
      }
      EXPECT_EQ(lines.size(), list.size());
      for (const ListedProblem& listed : list) EXPECT_EQ(lines.count(listed.line), 1U);
    }
  }
}

}  // namespace
}  // namespace cj::test
