#include "tests/command.h"

#include "runtime/tools/cli/npy.h"

namespace cj::test {
namespace {

void save(const std::string& path, const cli::Npy& array) { write_file(path, cli::spell_npy(array, ir::Scalar::f64)); }

TEST_F(Command, RunsOnFilesInLogicalOrderWhateverTheLayout) {
  save(path("x.npy"), {{1, 2, 3}, {1, 2, 3, 10, 20, 30}});
  save(path("w.npy"), {{2, 2, 1}, {1, 1, 0, -1}});
  const Outcome outcome =
      convjit("run conv input=1x2x3 filters=2 kernel=1 layout=nhwc --in x=x.npy --in w=w.npy --out y=y.npy --check");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("passed"));
  const cli::Npy y = cli::parse_npy(read_file(path("y.npy")));
  EXPECT_THAT(y.shape, ::testing::ElementsAre(1, 2, 3));
  EXPECT_THAT(y.values, ::testing::ElementsAre(11, 22, 33, -10, -20, -30));
}

TEST_F(Command, TheCheckFailsWhenTheResultIsOff) {
  save(path("x.npy"), {{1, 1, 1}, {1e30}});  // its square overflows f32
  expect_failure("run conv input=1x1x1 filters=1 kernel=1 --in x=x.npy --in w=x.npy --check", 1, "FAILED");
}

TEST_F(Command, BenchReportsEachDistinctProblemOfAList) {
  write_file(path("net.txt"), "a: conv input=1x8x9x9 filters=8 kernel=3\nconv kernel=3 input=1x8x9x9 filters=8\n");
  const Outcome outcome = convjit("bench net.txt --set layout=nhwc --seconds 0 --check --json");
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  const auto results = nlohmann::json::parse(outcome.output).at("results");
  ASSERT_EQ(results.size(), 1U);
  EXPECT_EQ(results[0].at("problem"), "conv input=1x8x9x9 filters=8 kernel=3 layout=nhwc");
  EXPECT_EQ(results[0].at("count"), 2);
  EXPECT_EQ(results[0].at("check").at("passed"), true);
  EXPECT_GT(results[0].at("run_seconds"), 0);
  EXPECT_THAT(convjit("bench conv input=1x1x9 filters=1 kernel=3 --seconds 0").output, HasSubstr("GFLOP/s"));
}

TEST_F(Command, TheScheduleThatShowPrintsCanBeForced) {
  const std::string problem = " 'conv input=1x8x9x9 filters=8 kernel=3' ";
  const std::string schedule = nlohmann::json::parse(convjit("show --json" + problem).output).at("schedule");
  EXPECT_THAT(convjit("show" + problem).output, ::testing::StartsWith(schedule + "\n#"));
  const Outcome forced = convjit("show --as ir --schedule \"$(convjit show" + problem + ")\"" + problem);
  EXPECT_THAT(forced.output, HasSubstr("buffer x:"));
  EXPECT_EQ(forced.output, convjit("show --as ir" + problem).output);
}

TEST_F(Command, ShowsThePlanAsATreeWhoseEstimatesAddUp) {
  const std::string show =
      "show --as plan --schedule plain:terms=8,tasks=1 conv input=1x4x12 filters=4 kernel=4 stride=2 "
      "pass=backward_data";
  EXPECT_THAT(convjit(show).output,
              ::testing::ContainsRegex(
                  "[0-9]  phases\n +[0-9]+    2 times: plain:terms=8,tasks=1  on x=1x4x1x1x5 w=4x4x1x1x2"));
  const std::function<void(const nlohmann::json&)> check = [&](const nlohmann::json& node) {
    double sum = 0;
    for (const nlohmann::json& part : node.at("parts")) {
      sum += part.at("cycles").get<double>() * part.at("repeats").get<double>();
      check(part);
    }
    EXPECT_GT(node.at("cycles"), 0);
    EXPECT_NEAR(node.at("parts").empty() ? node.at("cycles").get<double>() : sum, node.at("cycles"), 1)
        << node.at("title");
  };
  for (const std::string problem : {"conv input=1x3x64x64 filters=32 kernel=7 stride=2 pass=backward_data",
                                    "conv input=1x32x28x28 filters=32 kernel=3 x.format=csr",
                                    "conv input=1x32x28x28 filters=32 kernel=3 pass=backward_filter bias=1",
                                    "maxpool input=1x8x9x9 kernel=2 x.format=csr", "lrn input=1x8x9 size=3"})
    check(nlohmann::json::parse(convjit("show --json --as plan " + problem).output).at("plan"));
}

TEST_F(Command, AFailedWriteKeepsTheOldFileBehindALink) {
  write_file(path("old.npy"), "old");
  std::filesystem::create_symlink("old.npy", path("link.npy"));
  const std::string run = "'" COMMAND_PATH "' run conv input=1x1x9000 filters=1 kernel=1 --out y=" + path("link.npy");
  EXPECT_EQ(shell("trap '' XFSZ; ulimit -f 1; " + run + " 2>&1").status, 1);
  EXPECT_EQ(read_file(path("old.npy")), "old");
  EXPECT_EQ(shell(run).status, 0);
  EXPECT_EQ(cli::parse_npy(read_file(path("old.npy"))).values.size(), 9000U);
}

TEST_F(Command, InfoResolvesOptions) {
  EXPECT_EQ(nlohmann::json::parse(convjit("info --json --isa avx2 --threads 5").output).at("options"),
            "backend=x86 isa=avx2 threads=5 fallback=1");
}

TEST_F(Command, FailuresNameTheirCause) {
  const std::string run = "run conv input=1x2x3 filters=2 kernel=1 ";
  save(path("x.npy"), {{1, 3, 2}, {1, 2, 3, 4, 5, 6}});
  expect_failure(run + "--in x=x.npy --out y=x.npy", 1, "x.npy: its shape is (1, 3, 2), but that of x is (1, 2, 3)");
  EXPECT_EQ(cli::parse_npy(read_file(path("x.npy"))).values.back(), 6);
  expect_failure(run + "--in x=absent.npy", 1, "cannot read 'absent.npy': No such file");
  expect_failure(run + "--in bias=x.npy", 1, "the problem has no argument 'bias'");
  expect_failure(run + "--out y=absent/y.npy", 1, "cannot write 'absent/y.npy'");
  expect_failure(run + "stride=0", 1, "conv: stride=0");
  expect_failure(run + ">/dev/full", 1, "cannot write to standard output");
  expect_failure("run conv input=9000x9000x9000x9000 filters=1 kernel=1", 1, "GB");
  expect_failure("bench absent.txt", 1, "cannot read 'absent.txt'");
  expect_failure(run + "--in x.npy", 2, "NAME=PATH");
  expect_failure(run + "--chekc", 2, "--chekc");
  expect_failure(run + "--threads abc", 2, "threads=abc");
  expect_failure("shwo", 2, "shwo");
  expect_failure("", 2, "subcommand");
}

}  // namespace
}  // namespace cj::test
