#include "tests/command.h"

#include <sched.h>

#include "compiler/ir/count.h"
#include "runtime/tools/cli/page.h"
#include "templates/operators.h"
#include "tests/tune/made_up.h"

namespace cj::test {
namespace {

using ::testing::Not;

class Tuning : public Command {
 protected:
  Tuning() {
    std::string list;
    for (int i = 0; i < problems; ++i) list += fmt::format("conv input=1x8x{}x16 filters=16 kernel=3\n", 10 + i);
    write_file(path("list"), list);
    write_file(path("one"), small_problem);
  }

  size_t problems_in(const std::string& file) const {
    Records records;
    records.add(read_file(path(file)), file);
    EXPECT_THAT(records.notes(), ::testing::IsEmpty());
    return records.by_problem().size();
  }
  void save(const std::string& file, const std::vector<Record>& records) const {
    for (const Record& record : records) append_lines(path(file), {record.spell()}, Durability::cached);
  }

  static constexpr int problems = 8;
  const std::string session = "tune list --threads 1 --budget 5s --db db";
};

TEST_F(Tuning, ASessionThatIsKilledAtRandomMomentsResumes) {
  Random random(static_cast<int>(std::random_device()()));
  write_file(path("db"), "");
  int interrupted = 0;
  for (int kill = 0; kill < cases(8, 40); ++kill) {
    if (problems_in("db") == problems) write_file(path("db"), "");
    const std::string before = read_file(path("db"));
    const std::string script = fmt::format("timeout --foreground -s {} {}e-3 convjit {} >log 2>&1",
                                           kill % 3 == 2 ? "INT" : "KILL", random.between(1, 900), session);
    interrupted += in_folder(script).status != 0 ? 1 : 0;
    EXPECT_THAT(read_file(path("db")), ::testing::StartsWith(before)) << script;
    // Whatever it announced is saved.
    const std::string log = read_file(path("log"));
    EXPECT_GE(std::ssize(lines_of(read_file(path("db")))) - std::ssize(lines_of(before)),
              std::ranges::count_if(lines_of(log), [](std::string_view line) { return line.ends_with("candidates"); }));
  }
  EXPECT_GT(interrupted, 0);
  const size_t saved = problems_in("db");
  const nlohmann::json results = json_of(session).at("results");
  EXPECT_EQ(std::ranges::count_if(results, [](const auto& result) { return result.at("resumed") == true; }), saved);
  EXPECT_EQ(problems_in("db"), problems);
  EXPECT_EQ(std::ranges::count(read_file(path("db")), '\n'), problems);
}

TEST_F(Tuning, TwoSessionsShareAFile) {
  const auto both = [&](const std::string& first, const std::string& second) {
    const Outcome outcome =
        in_folder(fmt::format("convjit {0} {1} & convjit {0} {2} && wait $!", session, first, second));
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_EQ(problems_in("db"), problems);
    return std::ranges::count(read_file(path("db")), '\n');
  };
  EXPECT_EQ(both("--shard 1/2", "--shard 2/2"), problems);
  EXPECT_GE(both("--again", "--again"), 2 * problems);
}

TEST_F(Tuning, ADryRunSharesOutTheBudgetAndOneProblemCanBeTunedAlone) {
  const nlohmann::json planned = json_of(session + " --dry-run");
  double shares = 0;
  for (const nlohmann::json& result : planned.at("results")) shares += result.at("share").get<double>();
  EXPECT_NEAR(shares, 1, 1e-9);
  EXPECT_EQ(problems_in("db"), 0);
  const std::string only = "tune list --threads 1 --budget 1s --db db --only ";
  const std::string problem = planned.at("results").at(3).at("problem");
  EXPECT_EQ(json_of(only + "'" + problem + "'").at("results").at(0).at("record").at("problem"), problem);
  EXPECT_EQ(problems_in("db"), 1);
  EXPECT_THAT(in_folder("convjit " + only + "'reorder input=1x1x1' 2>&1").output, HasSubstr("the list does not have"));
}

TEST_F(Tuning, ASessionEndsWithTheProgramThatReadsIt) {
  in_folder("convjit tune list --threads 1 --budget 60s --db db --json | true");
  EXPECT_EQ(problems_in("db"), 0);
}

TEST_F(Tuning, TuningAgainResumesAndOutranksAnyDate) {
  Record early = made_up_record(),
         future = made_up_record("copy:run=1,elements=7,tasks=1", "threads=1", "reorder input=1x1x99");
  early.round = 2;
  future.date[0] = '9';
  save("db", {early, future});
  append_lines(path("one"), {future.problem}, Durability::cached);
  const nlohmann::json results = json_of("tune one --threads 1 --budget 9s --db db --again").at("results");
  EXPECT_EQ(results.at(0).at("resumed"), true);
  EXPECT_EQ(results.at(1).at("record").at("round"), 2);
  EXPECT_EQ(json_of("show reorder input=1x1x99 --threads 1 --db db").at("origin"), "record db:3");
}

TEST_F(Tuning, AProblemThatCannotBeTunedLeavesTheOthersTheirTime) {
  append_lines(path("one"),
               {"huge: conv input=64x512x99x99 filters=512 kernel=7",
                "vast: reorder input=1x1x9 x.strides=1x1x10000000000000000"},
               Durability::cached);
  const Outcome outcome = convjit("tune one --threads 1 --budget 3s --db db");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, ::testing::AllOf(HasSubstr("vast: the tensors and their copies need"),
                                               HasSubstr("not tuned: the budget is too small")));
  EXPECT_EQ(problems_in("db"), 1U);
}

TEST_F(Tuning, ABusyProcessorLeavesNoRecord) {
  // Each run outlasts a turn on the processor.
  const Outcome outcome = in_folder(
      fmt::format("taskset -c {0} timeout 60 sh -c 'while :; do :; done' >/dev/null 2>&1 & taskset -c {0} convjit tune "
                  "conv input=1x256x112x112 filters=256 kernel=3 math=strict --threads 1 --budget 10m --db db; "
                  "status=$?; kill $!; exit $status",
                  sched_getcpu()));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("not tuned: the processors are busy"));
  EXPECT_EQ(problems_in("db"), 0);
}

TEST_F(Tuning, WhatItSkipsIsKeptAndTunedAgain) {
  Record outdated = made_up_record();
  outdated.untuned.schedule = "plain:terms=4,tasks=1";
  outdated.date[3] = '5';
  save("db", {made_up_record("gone:knob=1"), made_up_record(plain_schedule, "threads=7"), outdated});
  const std::string before = read_file(path("db")) + made_up_record().spell().substr(0, 99);
  write_file(path("db"), before);
  const nlohmann::json answer = json_of("tune one --threads 1 --budget 2 --db db");
  EXPECT_THAT(answer.at("notes").get<std::vector<std::string>>(),
              ::testing::ElementsAre(HasSubstr("db:4: skipped a line"), HasSubstr("db:2: skipped a record of other"),
                                     HasSubstr("db:1: skipped a record that no longer builds")));
  EXPECT_THAT(read_file(path("db")), ::testing::StartsWith(before + "\n{\"format\":1,"));
  EXPECT_EQ(json_of(fmt::format("show {} --threads 1 --db db", small_problem)).at("origin"), "record db:5");
}

TEST_F(Tuning, TunesEveryPassAndThroughLlvm) {
  write_file(path("passes"),
             "conv input=2x8x9x9 filters=8 kernel=3 stride=2 pass=backward_data\n"
             "conv input=2x8x9x9 filters=8 kernel=3 bias=1 pass=backward_filter type=f64\n"
             "maxpool input=2x9x9x9 kernel=3 indices=compact pass=backward\n"
             "conv input=0x8x9x9 filters=8 kernel=3\n");
  EXPECT_THAT(json_of("tune passes --threads 1 --budget 8s --db db").at("notes"), ::testing::IsEmpty());
  EXPECT_EQ(problems_in("db"), 4U);
  const nlohmann::json record =
      json_of("tune one --backend llvm --threads 1 --budget 6s --db db").at("results").at(0).at("record");
  EXPECT_EQ(record.at("hardware").at("backend"), "llvm");
  EXPECT_GT(record.at("candidates"), 1);
}

TEST_F(Tuning, ShowsABarOnlyOnATerminal) {
  const std::string plain = convjit("tune one --threads 1 --budget 4s --db db --report page.html").output;
  EXPECT_THAT(plain, ::testing::AllOf(HasSubstr("default us"), Not(HasSubstr("\r"))));
  EXPECT_THAT(read_file(path("page.html")), HasSubstr("Layers"));
  EXPECT_THAT(in_folder("TERM=xterm script -qc 'convjit " + session + "' /dev/null </dev/null").output,
              HasSubstr(" left, 1 of 8"));
}

TEST_F(Tuning, ShowSaysWhy) {
  const std::string show = fmt::format("show {} --threads 1", small_problem);
  EXPECT_THAT(convjit(show).output, HasSubstr("\n# by the cost model"));
  EXPECT_EQ(json_of(show).at("candidates").at(0).at("schedule"), made_up_record().untuned.schedule);
  save("db", {made_up_record()});
  EXPECT_THAT(in_folder("CONVJIT_DB=db convjit " + show).output,
              ::testing::StartsWith(std::string(plain_schedule) + "\n# by the record at db:1: 1000.0 us, 2.00 times"));
}

TEST_F(Tuning, MergeAddsWhatIsMissingAndListTellsStates) {
  Record later = made_up_record("plain:terms=9,tasks=1");
  later.date[3] = '7';
  save("a", {made_up_record(), made_up_record("gone:knob=1", "backend=llvm isa=aarch64")});
  save("b", {made_up_record(), later});
  append_lines(path("b"), {R"({"format":9})", R"({"format":1,"prob)"}, Durability::cached);
  const std::string a = read_file(path("a"));
  EXPECT_EQ(json_of("db merge a b -o a").at("added"), 2);
  EXPECT_EQ(notes(), "convjit: b:4: skipped a line that is not a whole record\n");
  EXPECT_EQ(read_file(path("a")), a + later.spell() + "\n{\"format\":9}\n");
  EXPECT_EQ(convjit("db merge a a").output, read_file(path("a")));
  std::map<std::string, std::string> states;
  for (const nlohmann::json& row : json_of("db list a")) states[row.at("place")] = row.at("state");
  EXPECT_EQ(states, (decltype(states){{"a:1", "replaced"}, {"a:2", "stale"}, {"a:3", "current"}}));
}

TEST_F(Tuning, AotTakesTheRecordsOfOneProcessor) {
  const auto schedule = [&](const std::string& flags) {
    return json_of("aot one --name n --target avx2 -o out --db db " + flags)
        .at("functions")
        .at(0)
        .at("schedules")
        .at("avx2");
  };
  Record first = made_up_record(plain_schedule, "isa=avx2 cpu=zen5 threads=1"),
         second = made_up_record("plain:terms=9,tasks=1", "isa=avx2 cpu=haswell threads=1");
  first.hardware.processor = "First One";
  second.hardware.processor = "Second";
  save("db", {first});
  EXPECT_EQ(schedule(""), plain_schedule);
  EXPECT_NE(schedule("--threads 2"), plain_schedule);
  EXPECT_THAT(notes(), HasSubstr("other hardware or threads"));
  EXPECT_NE(schedule("--cpu host"), plain_schedule);
  save("db", {second});
  expect_failure("aot one --name n --target avx2 -o out --db db", 1, "choose with --cpu or --processor");
  EXPECT_EQ(schedule("--cpu haswell"), second.tuned.schedule);
  EXPECT_EQ(schedule("--processor 'First One'"), plain_schedule);
}

TEST_F(Tuning, FailuresNameTheirCauseAndLoseNothing) {
  const std::string list = read_file(path("list"));
  expect_failure("tune list --db list", 1, "'list' is not a file of tuning records");
  expect_failure("tune list --db db --report ./list", 1, "the report would replace 'list'");
  expect_failure("db merge /dev/null -o one", 1, "'one' is not a file of tuning records");
  EXPECT_EQ(read_file(path("list")), list);
  expect_failure("tune list --db absent/db", 1, "cannot write 'absent/db'");
  expect_failure("tune list --db db --report absent/page", 1, "cannot write 'absent/page'");
  expect_failure("tune list --db db --budget 1ms", 0, "the budget did not reach 8 of the problems");
  expect_failure("tune list", 2, "--db");
  for (const char* budget : {"5x", "-1", "s", "nan"})
    expect_failure(fmt::format("tune list --db db --budget={}", budget), 2, "90s");
  for (const char* shard : {"3/2", "0/0", "2", "1/2/3"})
    expect_failure(fmt::format("tune list --db db --shard {}", shard), 2, "--shard");
}

TEST(ReportPage, WinogradsMethodStaysUnderTheRoof) {
  const Target target = avx2_target();
  const ListedProblem listed{"layer", parse_problem("conv input=1x128x24x24 filters=128 kernel=3 pad=1 w.constant=1")};
  const std::string winograd = "winograd:down=4,across=4,tile=6,vectors=2,panels=1,depth=1,rows=24,columns=24,tasks=1";
  // It has a quarter of the multiplications, and the transforms.
  const double done = ir::count_operations(listed.problem->build(winograd, target)),
               defined = listed.problem->operations();
  EXPECT_THAT(done / defined, ::testing::AllOf(::testing::Gt(0.25), ::testing::Lt(0.3)));

  Record record = made_up_record();
  record.untuned = record.tuned = {winograd, defined / 300e9};
  const std::string page = cli::report_page("list", "", target, {{{listed, record}}, {100e9, 1e11, 1e10}});
  EXPECT_THAT(page, HasSubstr(fmt::format("layer: {0:.1f} to {0:.1f} GFLOP/s", 300 * done / defined)));
  EXPECT_THAT(page, HasSubstr("the fastest arithmetic, 100 GFLOP/s"));
}

TEST(ReportPage, NamesStayText) {
  const std::string name = "<script>alert(\"&\")</script>";
  const ListedProblem listed{name, parse_problem(small_problem), 3};
  const std::string page =
      cli::report_page(name, name, avx2_target(),
                       {{{listed, made_up_record(name)}, {listed, std::nullopt, false, Error(Fault::internal, name)}},
                        {1e11, 1e11, 1e10}});
  EXPECT_THAT(page, HasSubstr("<summary>&#60;script&#62;alert(&#34;&#38;&#34;)"));
  EXPECT_THAT(page, ::testing::AllOf(HasSubstr("<circle"), HasSubstr("6.000 ms by default and 3.000 ms tuned")));
  for (const char* unwanted : {"<script", "nan", "http:", "https:"}) EXPECT_THAT(page, Not(HasSubstr(unwanted)));
}

}  // namespace
}  // namespace cj::test
