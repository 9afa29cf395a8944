// Layers that use Winograd's method, on data that sends all their work to plain sums, against math=strict.
#include <benchmark/benchmark.h>

#include "bench/layer.h"
#include "templates/operators.h"

namespace cj::bench {
namespace {

using Change = void (*)(measure::Arrays&);

void scatter_nans(measure::Arrays& tensors) {
  measure::Array& input = tensors.at(tensors.contains("dy") ? "dy" : "x");
  for (size_t i = 0; i < input.size(); i += 11) input[i] = NAN;
}

void make_filter_whole(measure::Arrays& tensors) {
  for (double& weight : tensors.at("w")) weight = std::copysign(1, weight);
}

void against_strict(benchmark::State& state, const std::string& list, const std::string& keys, Change change,
                    const std::string& options) {
  struct Pair {
    ListedProblem listed;
    std::array<measure::Trial, 2> trials;  // the default, and the strict one
    std::array<double, 2> seconds{INFINITY, INFINITY};
  };
  const Options parsed = parse_options(options);
  const std::vector<ListedProblem> fast = workload(list, keys), strict = workload(list, keys + " math=strict");
  std::vector<Pair> pairs;
  for (size_t i = 0; i < fast.size(); ++i) {
    const std::shared_ptr<const Kernel> kernel = specialize(*fast[i].problem, parsed);
    if (kernel->schedule.find("winograd") == std::string::npos) continue;
    measure::Arrays tensors = measure::random_tensors(*fast[i].problem, 1, Layer::period);
    change(tensors);
    pairs.push_back({fast[i], {{{kernel, tensors}, {specialize(*strict[i].problem, parsed), tensors}}}});
  }
  for ([[maybe_unused]] const auto iteration : state) {
    for (auto& [listed, trials, seconds] : pairs) {
      for (const size_t i : {0, 1})
        seconds[i] = std::min(seconds[i], measure::fastest_seconds([&] { trials[i].run(); }, Layer::turn_seconds));
    }
  }
  double total = 0, strict_total = 0, worst = INFINITY;
  for (const auto& [listed, trials, seconds] : pairs) {
    total += static_cast<double>(listed.count) * seconds[0];
    strict_total += static_cast<double>(listed.count) * seconds[1];
    if (seconds[1] / seconds[0] < worst) state.SetLabel(listed.name);
    worst = std::min(worst, seconds[1] / seconds[0]);
  }
  state.counters["share"] = strict_total / total;
  state.counters["worst"] = worst;
}

}  // namespace

void register_unusual_data(const std::string& options) {
  const std::array<std::pair<const char*, Change>, 2> changes{{{"nans", scatter_nans}, {"whole", make_filter_whole}}};
  for (const std::string list : {"vgg16", "resnet50"}) {
    for (const std::string use : {"w.constant=1", "pass=forward", "pass=backward_data"}) {
      for (const auto& [name, change] : changes) {
        for (const std::string layout : {"nhwc", "nchw"}) {
          benchmark::RegisterBenchmark(fmt::format("unusual_data/{}/{}/{}/{}", list, use, name, layout).c_str(),
                                       against_strict, list, fmt::format("{} layout={}", use, layout), change,
                                       options + "threads=1")
              ->Iterations(6)
              ->Unit(benchmark::kMillisecond);
        }
      }
    }
  }
}

}  // namespace cj::bench
