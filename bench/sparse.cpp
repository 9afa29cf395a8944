// Sparse operands against the same problem's dense kernels, on one thread.
#include <benchmark/benchmark.h>

#include <random>

#include "bench/layer.h"
#include "templates/operators.h"

namespace cj::bench {
namespace {

/// `operand` has this share of non-zeros, at random places.
void against_dense(benchmark::State& state, const std::string& text, const std::string& operand, double density,
                   const std::string& options) {
  const std::unique_ptr<const Problem> dense = parse_problem(text);
  measure::Arrays tensors = measure::random_tensors(*dense, 1);
  std::mt19937 generator(1);  // every run should be the same
  std::bernoulli_distribution is_present(density);
  for (double& element : tensors.at(operand)) element = is_present(generator) ? element : 0;

  constexpr size_t rivals = 8;  // the cost model's best, of which the fastest counts
  Options chosen = parse_options(options);
  std::vector<measure::Trial> trials;
  trials.emplace_back(specialize(*parse_problem(fmt::format("{} {}.format=csr", text, operand)), chosen), tensors);
  for (const Candidate& candidate : dense->candidates(chosen.target, rivals)) {
    chosen.schedule = candidate.schedule;
    trials.emplace_back(specialize(*dense, chosen), tensors);
  }
  std::vector<double> seconds(trials.size(), INFINITY);
  for ([[maybe_unused]] const auto iteration : state) {
    for (size_t i = 0; i < trials.size(); ++i)
      seconds[i] = std::min(seconds[i], measure::fastest_seconds([&] { trials[i].run(); }, Layer::turn_seconds));
  }
  state.counters["us"] = seconds.front() * 1e6;
  state.counters["speedup"] = *std::min_element(seconds.begin() + 1, seconds.end()) / seconds.front();
}

}  // namespace

void register_sparse(const std::string& options) {
  constexpr std::array<std::array<const char*, 3>, 5> layers{{
      {"pruned_1x1", "w", "conv input=1x256x28x28 filters=256 kernel=1 w.constant=1"},
      {"pruned_3x3", "w", "conv input=1x128x28x28 filters=128 kernel=3 pad=1 w.constant=1"},
      {"input_5x5", "x", "conv input=8x32x28x28 filters=64 kernel=5 pad=2 w.constant=1"},
      {"dx_5x5", "dy", "conv input=8x32x28x28 filters=64 kernel=5 pad=2 pass=backward_data"},
      {"dw_5x5", "x", "conv input=8x32x28x28 filters=64 kernel=5 pad=2 pass=backward_filter"},
  }};
  for (const auto& [name, operand, text] : layers) {
    for (const std::string layout : {"nhwc", "nchw"}) {
      for (const int percent : {1, 3, 5, 7, 10, 15, 20, 30, 40, 50, 70, 100}) {
        benchmark::RegisterBenchmark(fmt::format("sparse/{}/{}/percent:{}", name, layout, percent).c_str(),
                                     against_dense, fmt::format("{} layout={}", text, layout), operand, percent / 100.0,
                                     options + "threads=1")
            ->Iterations(8)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
}

}  // namespace cj::bench
