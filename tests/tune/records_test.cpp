#include <fmt/ranges.h>

#include <convjit/convjit.hpp>
#include <thread>

#include "runtime/jit/specializer.h"
#include "templates/operators.h"
#include "tests/command.h"
#include "tests/tune/made_up.h"

namespace cj::test {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

Scheduled plan_with(const std::string& text, std::vector<std::string>* notes = nullptr) {
  const auto records = std::make_shared<Records>();
  records->add(text, "db");
  Options options = parse_options("threads=1");
  options.records = records;
  if (notes) *notes = records->notes_for({Hardware::of(options)});
  return plan_for(*parse_problem(small_problem), options);
}

// Every later release must read this file whole, and build its schedules. Never change it.
TEST(Records, KeepTheirLineWhenTheyAreReadBack) {
  Record record = made_up_record();
  for (int i = 1; i < 2000; ++i) {
    record.tuned.seconds = record.tuned.spread = i * 0.37e-9;
    ASSERT_EQ(Record::read(JsonFields(record.spell())).spell(), record.spell());
  }
}

TEST(Records, ThoseOfFormatOneStillBuild) {
  const std::string text = read_file(SOURCE_DIR "/tests/tune/format1.jsonl");
  const auto records = std::make_shared<Records>();
  EXPECT_EQ(std::ssize(records->add(text, "format1")), std::ranges::count(text, '\n'));
  EXPECT_THAT(records->notes(), ::testing::IsEmpty());
  for (const auto& [problem, rivals] : records->by_problem()) {
    for (const Record& record : rivals) {
      Options options = record.options();
      options.records = records;
      EXPECT_EQ(plan_for(*parse_problem(problem), options).origin, "record " + record.place);
    }
  }
}

TEST(Records, ReadWhatTheyWriteAndNoPartOfIt) {
  const std::string line = made_up_record().spell();
  Records records;
  records.add("\xef\xbb\xbf" + line + "\r\n\r\n", "db");
  EXPECT_EQ(records.of(made_up_record().problem)[0].spell(), line);
  for (size_t length = 1; length < line.size(); ++length) {
    std::vector<std::string> notes;
    EXPECT_EQ(plan_with(line.substr(0, length), &notes).origin, "model");
    EXPECT_THAT(notes, ElementsAre("db:1: skipped a line that is not a whole record"));
  }
}

TEST(Records, ThoseOfIntegersServeOneMultiplier) {
  const auto serves = [](const char* type, Extensions recorded, const char* isa) {
    const Options options = parse_options_offline(fmt::format("isa={}", isa));
    Record record = made_up_record();
    record.hardware = Hardware::of(options);
    record.extensions = recorded;
    return Record::read(JsonFields(record.spell()))
        .serves(*parse_problem(fmt::format("conv input=1x4x4 filters=4 kernel=1 type={}", type)), options);
  };
  EXPECT_TRUE(serves("f32", Extensions::none, "avx512+vnni+bf16"));
  EXPECT_TRUE(serves("bf16", Extensions::none, "avx512+vnni+bf16"));
  EXPECT_FALSE(serves("bf16", Extensions::bf16_dots, "avx512"));
  EXPECT_TRUE(serves("u8", Extensions::byte_dots, "avx512+vnni+bf16"));
  EXPECT_FALSE(serves("u8", Extensions::none, "avx512+vnni"));
  EXPECT_FALSE(serves("u8", Extensions::byte_dots, "avx512"));
}

TEST(Records, KeepTimingsOfAnySize) {
  Record record = made_up_record();
  record.tuned.seconds = 1e307;
  record.untuned.spread = -1e307;
  Records records;
  records.add(record.spell(), "db");
  ASSERT_EQ(records.of(record.problem).size(), 1);
  EXPECT_EQ(records.of(record.problem)[0].tuned.seconds, 1e307);
  EXPECT_EQ(records.of(record.problem)[0].untuned.spread, -1e307);
}

TEST(Records, TheLatestThatBuildsWinsInAnyOrder) {
  Record later = made_up_record("plain:terms=9,tasks=1"), stale = made_up_record("gone:knob=1");
  later.date[3] = '7';
  stale.date[3] = '8';
  std::vector lines{made_up_record().spell(), later.spell(), stale.spell()};
  std::ranges::sort(lines);
  do {
    const Scheduled plan = plan_with(fmt::to_string(fmt::join(lines, "\n")));
    EXPECT_EQ(plan.schedule, later.tuned.schedule);
    EXPECT_THAT(plan.note, HasSubstr("no longer builds (schedule=gone:knob=1: unknown variant"));
  } while (std::ranges::next_permutation(lines).found);
}

TEST(Records, OthersAreSkippedWithOneNoteForEachKind) {
  std::vector<Record> foreign(5, made_up_record());
  foreign[0].hardware.processor += " II";
  foreign[1].hardware.threads = 2;
  foreign[2].hardware.backend = "llvm";
  foreign[3].hardware.isa = "aarch64";
  foreign[4].hardware.l2_bytes *= 2;
  std::string text = "{\"format\":2,\"problem\":[]}\n{\"format\":1}\nnonsense\n";
  for (const Record& record : foreign) text += record.spell() + '\n';
  std::vector<std::string> notes;
  EXPECT_EQ(plan_with(text, &notes).origin, "model");
  EXPECT_THAT(notes, ElementsAre("db:2: skipped a line that is not a whole record, and 1 more",
                                 "db:1: skipped a record of format 2, which needs a later convjit",
                                 ::testing::MatchesRegex("db:.: skipped a record of other hardware .*, and 4 more")));
  EXPECT_THAT(error_of([] { plan_with(small_problem); }), HasSubstr("'db' is not a file of tuning records"));
}

class RecordsApi : public Command {
 protected:
  ~RecordsApi() override { convjit::clear_records(); }
};

TEST_F(RecordsApi, LoadingLeavesALiveKernelAndItsPackedAlone) {
  const std::vector<float> x(8 * 12 * 12, 1), w(16 * 8 * 9, 0.5F);
  const auto expect_sums = [&](const convjit::Kernel& kernel, const convjit::Buffer& packed) {
    std::vector<float> y(16 * 10 * 10);
    kernel.run({.x = x.data(), .y = y.data(), .packed = packed.data()});
    EXPECT_THAT(y, ::testing::Each(::testing::FloatNear(36, 1e-3F)));
  };
  const convjit::Kernel before(small_problem, "threads=1");
  const convjit::Buffer packed = before.prepare({.w = w.data()});
  write_file(path("db"), made_up_record().spell() + "\n{\"form");
  const std::jthread user([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      expect_sums(before, packed);
      convjit::Kernel(small_problem, "threads=1");
    }
  });
  EXPECT_EQ(convjit::load_records(path("db")), path("db") + ":2: skipped a line that is not a whole record\n");

  const convjit::Kernel after(small_problem, "threads=1");
  EXPECT_EQ(after.schedule(), plain_schedule);
  EXPECT_EQ(after.origin(), "record " + path("db") + ":1");
  EXPECT_NE(after.packed_id(), before.packed_id());
  expect_sums(after, after.prepare({.w = w.data()}));
  expect_sums(before, packed);
  EXPECT_EQ(before.origin(), "model");
  EXPECT_EQ(convjit::Kernel(small_problem, {.threads = 1, .schedule = std::string(before.schedule())}).origin(),
            "option");
  convjit::clear_records();
  EXPECT_EQ(convjit::Kernel(small_problem, "threads=1").schedule(), before.schedule());
}

TEST_F(RecordsApi, TuningLoadsAndSavesItsRecord) {
  using namespace std::chrono_literals;
  convjit::tune(small_problem, 10s, "threads=2");
  EXPECT_THAT(std::string(convjit::Kernel(small_problem, "threads=2").origin()), StartsWith("record"));
  EXPECT_EQ(convjit::Kernel(small_problem, "threads=1").origin(), "model");
  EXPECT_THAT(convjit::last_notes(), HasSubstr("other hardware or threads"));
  convjit::tune(small_problem, 1ms, "threads=2", path("loaded"));
  EXPECT_THAT(read_file(path("loaded")), HasSubstr(small_problem));

  const convjit::Pool pool{.input = {1, 8, 20, 20}, .kernel = 2};
  const std::string file = path("it's $HOME; a file");
  convjit::tune(pool, 2s, {.threads = 1}, file);
  const std::string saved = read_file(file);
  EXPECT_THAT(saved, HasSubstr("maxpool input=1x8x20x20"));
  convjit::clear_records();
  convjit::tune(pool, 2s, {.threads = 1}, file);
  EXPECT_EQ(read_file(file), saved);
  EXPECT_THAT(std::string(convjit::Kernel(pool, {.threads = 1}).origin()), StartsWith("record"));
}

TEST_F(RecordsApi, FailuresNameTheirCause) {
  const auto expect = [](cj_status status, cj_status wanted, const std::string& message) {
    EXPECT_EQ(status, wanted);
    EXPECT_THAT(cj_last_error(), HasSubstr(message));
  };
  expect(cj_records_load(nullptr), CJ_INVALID, "null");
  expect(cj_records_load(path("absent").c_str()), CJ_INVALID, "No such file");
  expect(cj_tune("conv", nullptr, 1, nullptr), CJ_INVALID, "'input' is missing");
  expect(cj_tune(small_problem, nullptr, -1, nullptr), CJ_INVALID, "budget");
  expect(cj_tune(small_problem, nullptr, 1e-6, nullptr), CJ_INVALID, "too small");
  expect(cj_tune(small_problem, nullptr, 1, path("absent/db").c_str()), CJ_INVALID, "cannot write");
  expect(cj_tune("maxpool input=1x1x2 kernel=2 x.format=csr", nullptr, 1, nullptr), CJ_UNSUPPORTED, "cannot be tuned");
  setenv("CONVJIT_COMMAND", path("absent").c_str(), 1);
  expect(cj_tune(small_problem, nullptr, 1, nullptr), CJ_UNSUPPORTED, "needs the convjit command");
  unsetenv("CONVJIT_COMMAND");
}

TEST_F(RecordsApi, AProgramIsRecordedTunedAndRunAgain) {
  write_file(path("main.c"), fmt::format(R"(#include <convjit/convjit.h>
#include <stdio.h>
int main(void) {{
  cj_kernel* kernel;
  for (int i = 0; i < 2; ++i, cj_cache_clear())
    if (cj_compile("{}", "threads=1", &kernel)) return puts(cj_last_error()), 1;
  return puts(cj_kernel_origin(kernel)), 0;
}})",
                                         small_problem));
  ASSERT_EQ(
      in_folder("cc main.c -I'" SOURCE_DIR "/runtime/include' '" LIBRARY_PATH "' -Wl,-rpath,'" BUILD_DIR "'").output,
      "");
  write_file(path("layers.txt"), "reorder input=1x1x8");
  EXPECT_EQ(in_folder("CONVJIT_RECORD=layers.txt ./a.out").output, "model\n");
  EXPECT_EQ(read_file(path("layers.txt")),
            fmt::format("reorder input=1x1x8\n{}  # {}\n", small_problem,
                        parse_options("threads=1").narrowed_to(ir::Scalar::f32).destination()));

  EXPECT_THAT(convjit("tune layers.txt --budget 6s --db db --threads 2").output, HasSubstr("line 2 was recorded with"));
  EXPECT_EQ(in_folder("CONVJIT_DB=db ./a.out").output, "model\n");
  EXPECT_THAT(in_folder("CONVJIT_VERBOSE=1 CONVJIT_DB=db ./a.out").output, HasSubstr("other hardware or threads"));
  EXPECT_EQ(convjit("tune layers.txt --budget 2s --db db --threads 1").status, 0);
  EXPECT_THAT(in_folder("CONVJIT_DB=db ./a.out").output, StartsWith("record db:"));
  EXPECT_THAT(in_folder("CONVJIT_DB=absent ./a.out").output, StartsWith("CONVJIT_DB: cannot read 'absent'"));
  EXPECT_THAT(in_folder("CONVJIT_RECORD=absent/list ./a.out").output, StartsWith("CONVJIT_RECORD: cannot write"));
}

}  // namespace
}  // namespace cj::test
