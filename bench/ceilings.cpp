// What the machine can do at most.
#include <benchmark/benchmark.h>

#include <cstring>

#include "bench/benchmarks.h"
#include "runtime/tools/measure/timing.h"

namespace cj::bench {
namespace {

void multiply_add_peak(benchmark::State& state, const std::string& options) {
  measure::PeakProbe probe(parse_options(fmt::format("{}threads={}", options, state.range(0))), ir::Scalar::f32);
  for ([[maybe_unused]] const auto iteration : state) probe.run();
  state.counters["FLOP"] = {probe.operations(), benchmark::Counter::kIsIterationInvariantRate};
}

/// Counts the bytes that are read and those that are written.
void copy_bandwidth(benchmark::State& state) {
  const std::vector<char> from(state.range(0) << 10, 1);
  std::vector<char> to(from.size(), 2);
  for ([[maybe_unused]] const auto iteration : state) {
    benchmark::DoNotOptimize(std::memcpy(to.data(), from.data(), from.size()));
    benchmark::ClobberMemory();
  }
  state.counters["bytes"] = {2 * static_cast<double>(from.size()), benchmark::Counter::kIsIterationInvariantRate};
}

}  // namespace

void register_ceilings(const std::string& options) {
  benchmark::RegisterBenchmark("ceiling/fma", multiply_add_peak, options)
      ->ArgName("threads")
      ->Arg(1)
      ->Arg(2)
      ->UseRealTime();
  benchmark::RegisterBenchmark("ceiling/copy", copy_bandwidth)->ArgName("KiB")->Arg(128)->Arg(4 << 10)->Arg(256 << 10);
}

}  // namespace cj::bench
