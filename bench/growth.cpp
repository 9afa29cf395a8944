// What ResNet-50's layers cost at ten times their sizes, over what they cost as they are.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include "bench/layer.h"
#include "templates/operators.h"

namespace cj::bench {
namespace {

struct Costs {
  double compile_seconds = 0, code_bytes = 0, scratch_bytes = 0, run_seconds = 0, operations = 0;

  void add(const ListedProblem& listed, const std::string& options) {
    Layer layer(listed, options);
    layer.take_turn();
    const Options parsed = parse_options(options);
    compile_seconds += measure::fastest_seconds([&] { specialize(*listed.problem, parsed); }, 0.01);
    code_bytes += static_cast<double>(layer.kernel->code->bytes());
    scratch_bytes = std::max(scratch_bytes, static_cast<double>(layer.kernel->arguments.back().bytes()));
    run_seconds += layer.count() * layer.seconds;
    operations += layer.count() * listed.problem->operations();
  }
};

void grow(benchmark::State& state, const std::string& keys, int64_t batch, int64_t side, const std::string& options) {
  Costs usual, grown;
  for ([[maybe_unused]] const auto iteration : state) {
    for (ListedProblem listed : workload("resnet50", keys)) {
      usual.add(listed, options);
      const std::string text = listed.problem->canonical();
      const std::vector<int64_t> shape = Field{"", split(split_words(text)[1], '=')[1]}.integers(1);
      listed.problem = parse_problem(with_keys(
          text, fmt::format("input={}x{}x{}x{}", shape[0] * batch, shape[1], shape[2] * side, shape[3] * side)));
      grown.add(listed, options);
    }
  }
  state.counters["work"] = grown.operations / usual.operations;
  state.counters["run"] = grown.run_seconds / usual.run_seconds;
  state.counters["scratch"] = grown.scratch_bytes / usual.scratch_bytes;
  state.counters["compile"] = grown.compile_seconds / usual.compile_seconds;
  state.counters["code"] = grown.code_bytes / usual.code_bytes;
}

}  // namespace

void register_growth(const std::string& options) {
  for (const auto& [name, keys] : {std::pair{"forward", "layout=nhwc w.constant=1"},
                                   {"backward_data", "layout=nchw pass=backward_data"},
                                   {"backward_filter", "layout=nhwc pass=backward_filter"}}) {
    for (const auto& [grown, batch, side] : {std::tuple{"batch", 10, 1}, {"sides", 1, 10}}) {
      benchmark::RegisterBenchmark(fmt::format("growth/{}/{}", name, grown).c_str(), grow, keys, batch, side,
                                   options + "threads=1")
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace cj::bench
