#include <benchmark/benchmark.h>

#include <cstdio>

#include "bench/benchmarks.h"
#include "bench/onednn.h"
#include "runtime/options/options.h"

/// Takes Google Benchmark's flags, and then options such as isa=avx2.
int main(int count, char** words) try {
  benchmark::Initialize(&count, words);
  std::string options;
  for (int i = 1; i < count; ++i) options += fmt::format("{} ", words[i]);
  benchmark::AddCustomContext("processor", cj::host().name);
  benchmark::AddCustomContext("isa", std::string(cj::parse_options(options + "threads=1").isa));
  benchmark::AddCustomContext("oneDNN", cj::bench::onednn_version());
  cj::bench::register_ceilings(options);
  cj::bench::register_compiling(options);
  cj::bench::register_growth(options);
  cj::bench::register_half_types(options);
  cj::bench::register_networks(options);
  cj::bench::register_shares(options);
  cj::bench::register_sparse(options);
  cj::bench::register_tuned(options);
  cj::bench::register_unusual_data(options);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
