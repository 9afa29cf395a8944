// The passes against one another, with no reference between them.
#include <numeric>

#include "templates/operators.h"
#include "tests/templates/random_problem.h"
#include "tests/templates/run_on.h"

namespace cj::test {
namespace {

double dot(const measure::Array& a, const measure::Array& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

std::string small_problem(Random& random, Family family) {
  while (true) {
    std::string text = random_geometry(random, family);
    text += random.one_in(2) ? " type=f64 layout=nhwc" : " type=f64";
    const auto problem = parse_if_it_fits(text);
    if (problem && problem->operations() < 1e6 && problem->arguments()[0].bytes() < 1e6) return text;
  }
}

TEST(Gradients, ThePassesOfAConvolutionAreAdjoint) {
  for (int seed = 0; seed < cases(200, 3000); ++seed) {
    Random random(seed);
    const std::string problem = small_problem(random, seed % 2 == 0 ? Family::forward : Family::transposed);
    measure::Arrays data = run_on(problem + " pass=backward_filter", {});
    data.merge(run_on(problem + " pass=backward_data", {{"dy", data["dy"]}}));
    data.merge(run_on(problem, data));
    const double product = dot(data["y"], data["dy"]);
    const double tolerance = 1e-12 * std::sqrt(dot(data["y"], data["y"]) * dot(data["dy"], data["dy"]));
    EXPECT_NEAR(dot(data["x"], data["dx"]), product, tolerance) << problem;
    EXPECT_NEAR(dot(data["w"], data["dw"]), product, tolerance) << problem;
  }
}

TEST(Gradients, SharedSumsDoNotDependOnTheOrderOfTasks) {
  const auto kernel =
      specialize(*parse_problem("conv input=6x16x40x40 filters=16 kernel=3 bias=1 pass=backward_filter"),
                 parse_options("threads=3"));
  ASSERT_THAT(kernel->schedule, HasSubstr("parts=3"));
  const measure::Arrays tensors = measure::random_tensors(kernel->arguments, 1);
  const measure::Trial together(kernel, tensors), backwards(kernel, tensors);
  together.run();
  const cj_parallel_for last_first = [](void*, int64_t count, cj_task task, void* closure) {
    while (count > 0) task(closure, --count);
  };
  const cj_execution how{.size = sizeof(cj_execution), .parallel_for = last_first};
  kernel->execute(ir::Phase::run, backwards.pointers().data(), &how);
  EXPECT_EQ(together.read("dw"), backwards.read("dw"));
  EXPECT_EQ(together.read("dbias"), backwards.read("dbias"));
}

/// Moves one input along a random direction, and compares the change in sum(y * dy) with its gradient.
void expect_slope(const std::string& problem, measure::Arrays data, const std::string& input) {
  constexpr double step = 1e-8;
  std::mt19937_64 generator(data[input].size());
  measure::Array direction(data[input].size());
  for (double& number : direction) number = generator() % 2 == 0 ? 1 : -1;
  const auto moved_by = [&](double distance) {
    measure::Arrays moved = data;
    for (size_t i = 0; i < direction.size(); ++i) moved[input][i] += distance * direction[i];
    return run_on(problem, moved)["y"];
  };
  const measure::Array above = moved_by(step), below = moved_by(-step);
  measure::Array slopes(above.size());
  for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = above[i] == below[i] ? 0 : (above[i] - below[i]) / (2 * step);
  EXPECT_NEAR(dot(data["d" + input], direction), dot(slopes, data["dy"]), 1e-4 * (1 + std::sqrt(dot(slopes, slopes))))
      << problem << ", " << input;
}

TEST(Gradients, ConvolutionMatchesFiniteDifferences) {
  for (int seed = 0; seed < cases(60, 1000); ++seed) {
    Random random(seed);
    const std::string problem = small_problem(random, seed % 2 == 0 ? Family::forward : Family::transposed) + " bias=1";
    measure::Arrays data = run_on(problem, {});
    data.merge(run_on(problem + " pass=backward_filter", data));
    data.merge(run_on(problem + " pass=backward_data", data));
    for (const char* input : {"x", "w", "bias"}) expect_slope(problem, data, input);
  }
}

TEST(Gradients, PoolingMatchesFiniteDifferences) {
  for (int seed = 0; seed < cases(200, 2000); ++seed) {
    Random random(seed);
    const std::string problem = small_problem(random, Family::pooling);
    if (problem.find("eps=") != std::string::npos) continue;  // it bends the gradient on purpose
    measure::Arrays data = run_on(problem, {});
    data.merge(run_on(problem + " pass=backward", data));
    expect_slope(problem, data, "x");
  }
}

}  // namespace
}  // namespace cj::test
