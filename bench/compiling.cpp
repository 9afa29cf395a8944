// The time that cj_compile takes for ResNet-50's layers, through the shared library.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <convjit/convjit.hpp>

#include "bench/benchmarks.h"
#include "runtime/tools/measure/timing.h"

namespace cj::bench {
namespace {

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return numbers[numbers.size() / 2];
}

/// Reports the median and the slowest of the layers, each by the median of its own times.
void compile_layers(benchmark::State& state, const std::string& layout, const std::string& options) {
  std::vector<std::string> problems;
  for (const ListedProblem& listed : workload("resnet50", "w.constant=1 layout=" + layout))
    problems.push_back(listed.problem->canonical());
  std::vector<std::vector<double>> times(problems.size());
  for ([[maybe_unused]] const auto iteration : state) {
    cj_cache_clear();
    for (size_t i = 0; i < problems.size(); ++i)
      times[i].push_back(measure::seconds_of([&] { const convjit::Kernel kernel(problems[i], options); }));
  }
  std::vector<double> layers(times.size());
  std::ranges::transform(times, layers.begin(), median);
  state.counters["median_ms"] = median(layers) * 1e3;
  state.counters["slowest_ms"] = std::ranges::max(layers) * 1e3;
}

void cache_hit(benchmark::State& state, const std::string& options) {
  const char* problem = "conv input=1x64x56x56 filters=64 kernel=3 pad=1 layout=nhwc bias=1 act=relu w.constant=1";
  const convjit::Kernel first(problem, options);
  for ([[maybe_unused]] const auto iteration : state) {
    cj_kernel* kernel = nullptr;
    cj_compile(problem, options.c_str(), &kernel);
    cj_release(kernel);
  }
}

}  // namespace

void register_compiling(const std::string& options) {
  for (const std::string layout : {"nhwc", "nchw"}) {
    benchmark::RegisterBenchmark(("compile/resnet50/" + layout).c_str(), compile_layers, layout, options)
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RegisterBenchmark("compile/cache_hit", cache_hit, options);
}

}  // namespace cj::bench
