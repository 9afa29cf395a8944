// Every route of a sparse kernel must give the dense result.
#include "templates/operators.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

using ::testing::ElementsAre;

void check_routes(const std::string& options, int first_seed, int count, double products) {
  std::map<std::string, int> checks;
  for (int seed = first_seed; seed < first_seed + count && !::testing::Test::HasFailure(); ++seed) {
    Random random(seed);
    const int threads = 1 + seed % 3;
    Checker checker(random_problem(Family::sparse, seed, products), fmt::format("{} threads={}", options, threads));
    if (seed % 2 == 0) checker.shrink_caches();
    checker.check(checker.candidates().front().schedule);
    // The data has a tenth of its elements, so the last takes one route or another.
    for (const char* route : {"", "scatter=1000000,", "pruned=1000000,", "scatter=100000,pruned=100000,"}) {
      const std::string schedule =
          fmt::format("sparse:piece={},{}tasks={}", int64_t{1} << random.between(0, 18), route, threads);
      if (!checker.accepts(schedule)) continue;
      checker.check(schedule);
      ++checks[route];
    }
  }
  EXPECT_EQ(checks.size(), 4U);
}

TEST(SparseRoutes, MatchTheReference) {
  for (int first = 0; const std::string& isa : native_isas())
    check_routes("isa=" + isa, 10000 * first++, cases(300, 2500), 2e6);
}
TEST(SparseRoutes, MatchTheReferenceThroughLlvm) { check_routes("backend=llvm", 0, cases(16, 100), 2e5); }
TEST(SparseRoutes, KeepWithinTheirBuffers) { check_routes("backend=interpreter", 500, cases(100, 800), 5e4); }

TEST(SparseOperands, AreNeverExpandedWhole) {
  for (const char* text :
       {"conv input=1x64x2000x2000 filters=8 kernel=3 x.format=csr",
        "conv input=1x8x2000x2000 filters=64 kernel=3 stride=2 pass=backward_data dy.format=csr",
        "conv input=64x16x500x500 filters=16 kernel=3 pass=backward_filter x.format=csr dy.format=csr",
        "conv input=1x16000x4x4 filters=16000 kernel=1 w.format=csr",
        "maxpool input=1x1024x500x500 kernel=2 x.format=csr"}) {
    const auto kernel = specialize(*parse_problem(text), parse_options("threads=1 cpu=zen3"));
    EXPECT_LT(kernel->arguments.back().bytes(), 32U << 20) << text;
  }
}

TEST(SparseOperands, AnAbsentElementIsZeroToAMaximum) {
  const measure::Arrays after = run_on("maxpool input=1x1x6 kernel=2 x.format=csr indices=flat count_nonzeros=1",
                                       {{"x", {-1, 0, -2, -3, 0, NAN}}});
  EXPECT_THAT(after.at("y"), ElementsAre(0, -2, ::testing::IsNan()));
  EXPECT_THAT(after.at("indices"), ElementsAre(1, 2, 5));
  EXPECT_THAT(after.at("nonzeros"), ElementsAre(2));
}

TEST(SparseOperands, AreSpeltOnceAndRefusedWhereTheyHaveNoMeaning) {
  const std::string conv = "conv input=2x3x8 filters=4 kernel=3 ";
  EXPECT_EQ(parse_problem(conv + "count_nonzeros=1 w.format=csr y.format=dense layout=nhwc x.format=csr")->canonical(),
            conv + "layout=nhwc x.format=csr w.format=csr count_nonzeros=1");
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {conv + "y.format=csr", "y.format=csr does not apply"},
           {conv + "x.format=csr x.layout=nhwc", "conflicts with x.format=csr"},
           {conv + "x.format=coo", "csr"},
           {conv + "pass=backward_data count_nonzeros=1", "applies only to pass=forward"},
           {"conv_transpose input=1x1x4 filters=1 kernel=1 x.format=csr", "does not apply"},
           {"lrn input=1x1x4 size=1 x.format=csr", "does not apply"},
           {"maxpool input=1x65536x32768 kernel=1 x.format=csr", "2147483648 columns"}}) {
    EXPECT_THAT(error_of([&text = text] { parse_problem(text); }), HasSubstr(message)) << text;
  }
  EXPECT_THAT(error_of([&] { parse_problem(conv + "x.format=csr type=f16"); }, Fault::unsupported), HasSubstr("f32"));
}

}  // namespace
}  // namespace cj::test
