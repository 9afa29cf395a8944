// Times a sample of each problem's plans on a GPU, for its cost model, and checks each result against the default's.
// Random layers are there to fit the model to, and lists to judge it on.
#include "bench/fit/survey.h"

#include "bench/benchmarks.h"
#include "bench/cuda/bench.h"
#include "bench/cuda/operands.h"
#include "bench/fit/layers.h"
#include "runtime/tools/measure/check.h"

namespace cj::bench {
namespace {

using Problems = std::vector<std::shared_ptr<const Problem>>;

Problems random_problems() {
  constexpr double size = 8;  // a GPU needs more work than one processor does
  Problems problems;
  for (int seed = 0; seed < 2000; ++seed) {
    const char* const type = std::array{"type=f32", "type=f16", "math=tf32", "type=f16", ""}[seed % 5];
    problems.push_back(SharedKeys(type).parse(fit::random_layer(seed, size)));
  }
  return problems;
}

void survey(const Bench& bench, std::span<const Order> orders, Json& row) {
  const Operands operands(*orders[0].problem, bench.device);
  std::string expected;
  for (const Order& order : orders) {
    const std::shared_ptr<const Kernel> kernel = order.compile();
    row["seconds"][order.schedule] = bench.seconds_of(operands.bind(kernel, bench.stream()));
    const std::string result = operands.take_result();
    if (expected.empty()) expected = result;
    const bool may_round = order.problem->canonical().find("math=tf32") != std::string::npos;
    const double bound = measure::error_bound(may_round ? ir::Scalar::f16 : element_type(kernel->arguments));
    if (const double error = operands.difference(result, expected); !(error <= 2 * bound))
      fail(Fault::internal, "{} differs from the default by {:.1e}", order.schedule, error);
  }
}

/// Returns whether all plans ran, and agreed.
bool survey(const Bench& bench, const Problems& problems) {
  constexpr size_t plans = 10;
  const size_t batch = bench.is_simulated ? 1 : 160;
  const Target target = parse_options(gpu_options).target;
  bool is_right = true;
  for (auto next = problems.begin(); next != problems.end() && bench.seconds_left() > 0;) {
    std::vector<Order> orders;
    for (; next != problems.end() && orders.size() < batch; ++next) {
      if (bench.has_timed(**next)) continue;
      for (std::string& schedule : fit::sample_schedules(**next, target, plans))
        orders.emplace_back(*next, std::move(schedule));
    }
    compile_ahead(orders);
    for (auto first = orders.begin(), last = first; first != orders.end(); first = last) {
      last = std::find_if(first, orders.end(), [&](const Order& order) { return order.problem != first->problem; });
      is_right &= bench.add_row(*first->problem, [&](Json& row) { survey(bench, {first, last}, row); });
    }
  }
  return is_right;
}

}  // namespace
}  // namespace cj::bench

int main(int count, char** words) try {
  if (count < 3) cj::fail(cj::Fault::invalid, "usage: convjit_cuda_survey SECONDS TIMINGS.jsonl [LIST...]");
  const cj::bench::Bench bench(words[2], std::stoi(words[1]));
  cj::bench::Problems problems = count == 3 ? cj::bench::random_problems() : cj::bench::Problems{};
  for (const char* list : std::span(words + 3, words + count)) {
    for (const cj::ListedProblem& listed : cj::bench::workload(list, "")) problems.push_back(listed.problem);
  }
  return cj::bench::survey(bench, problems) ? 0 : 1;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
