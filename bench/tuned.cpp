// The records of CONVJIT_DB against the cost model, timed afresh with warm caches, and not by the tuner.
#include <benchmark/benchmark.h>

#include "bench/layer.h"
#include "compiler/support/environment.h"
#include "runtime/jit/tuning.h"

namespace cj::bench {
namespace {

struct Pair {
  /// Over 1 if the record gains.
  double speedup() const { return untuned.seconds / tuned.seconds; }
  Layer untuned, tuned;
  const Record& record;
};

void remeasure(benchmark::State& state, const std::string& list, const std::string& keys, const std::string& given) {
  const std::string options = given + "threads=1";
  Options with_records = parse_options(options);
  with_records.records = loaded_records().records;
  std::vector<Pair> pairs;
  for (const ListedProblem& listed : workload(list, keys)) {
    const Record* record = plan_for(*listed.problem, with_records).record;
    if (!record) return state.SkipWithError(("there is no record for " + listed.problem->canonical()).c_str());
    pairs.push_back({{listed, options}, {listed, options + " schedule=" + record->tuned.schedule}, *record});
  }
  for ([[maybe_unused]] const auto iteration : state) {
    for (Pair& pair : pairs) {
      pair.untuned.take_turn();
      pair.tuned.take_turn();
    }
  }

  double untuned = 0, tuned = 0, cold_untuned = 0, cold_tuned = 0, worst = INFINITY, noise = 1;
  for (const Pair& pair : pairs) {
    untuned += pair.tuned.count() * pair.untuned.seconds;
    tuned += pair.tuned.count() * pair.tuned.seconds;
    cold_untuned += pair.tuned.count() * pair.record.untuned.seconds;
    cold_tuned += pair.tuned.count() * pair.record.tuned.seconds;
    // Where the default was kept, one kernel runs against itself.
    if (!pair.record.has_gained()) noise = std::min({noise, pair.speedup(), 1 / pair.speedup()});
    if (pair.record.has_gained() && pair.speedup() < worst) state.SetLabel(pair.tuned.listed.name);
    if (pair.record.has_gained()) worst = std::min(worst, pair.speedup());
  }
  state.counters["recorded"] = cold_untuned / cold_tuned;
  state.counters["remeasured"] = untuned / tuned;
  state.counters["worst"] = std::isinf(worst) ? 1 : worst;
  state.counters["noise"] = noise;
}

}  // namespace

void register_tuned(const std::string& options) {
  if (environment(records_variable).empty()) return;
  for (const std::string layout : {"nhwc", "nchw"}) {
    for (const std::string list : {"vgg16", "resnet50", "mobilenet_v2", "unusual", "assorted", "pooling"}) {
      benchmark::RegisterBenchmark(fmt::format("tuned/{}/{}", list, layout).c_str(), remeasure, list,
                                   "layout=" + layout + (list == "pooling" ? "" : " w.constant=1"), options)
          ->Iterations(20)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace cj::bench
