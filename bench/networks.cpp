// The layers of each network, in turns with oneDNN on the same memory. A network's time is the sum over its layers.
#include <benchmark/benchmark.h>
#include <omp.h>

#include <cstring>

#include "bench/layer.h"
#include "bench/onednn.h"
#include "runtime/tools/measure/check.h"

namespace cj::bench {
namespace {

struct Race {
  std::string network, keys;
  int batch = 0;  // or else the list's
  bool trains = false;
  int threads = 1;
};

/// Without VNNI, oneDNN's sums saturate unless the weights have seven bits.
measure::Arrays with_small_weights(measure::Arrays tensors) {
  if (tensors.contains("scale")) std::ranges::for_each(tensors["w"], [](double& w) { w = std::trunc(w / 2); });
  return tensors;
}

struct Contest : Layer {
  Contest(const ListedProblem& problem, const std::string& options) : Layer(problem, options, with_small_weights) {
    const auto& conv = dynamic_cast<const conv::ConvolutionProblem&>(*listed.problem);
    const auto pointer = [&](std::string_view name) { return trial.pointers()[kernel->index_of(name)]; };
    if (conv.conv.stored != ir::Scalar::f64)
      rivals = onednn_ways(conv, pointer(conv.x_name), pointer(conv.w_name), pointer(conv.y_name),
                           conv.conv.is_integer() ? pointer("scale") : nullptr);
  }

  const Argument& result() const { return *std::ranges::find(kernel->arguments, Role::output, &Argument::role); }

  /// A race between different computations would mean nothing.
  bool agrees() const {
    trial.run();
    const measure::Expected ours{trial.read(result().name)};
    return std::ranges::all_of(rivals, [&](const auto& rival) {
      std::memset(trial.pointers()[kernel->index_of(result().name)], -1,
                  ours.values.size() * ir::bytes_of(result().scalar));
      rival();
      return measure::relative_error(trial.read(result().name), ours) <= measure::error_bound(result().scalar);
    });
  }

  void take_turns() {
    take_turn();
    for (const auto& rival : rivals) theirs = std::min(theirs, measure::fastest_seconds(rival, turn_seconds));
  }
  double speedup() const { return theirs / seconds; }

  std::vector<std::function<void()>> rivals;
  double theirs = INFINITY;
};

void run_race(benchmark::State& state, const Race& race, const std::string& options) {
  omp_set_num_threads(race.threads);  // for oneDNN
  const std::vector<std::string> passes =
      race.trains ? std::vector<std::string>{" pass=forward", " pass=backward_data", " pass=backward_filter"}
                  : std::vector<std::string>{" w.constant=1"};
  std::vector<Contest> layers;
  for (const std::string& pass : passes) {
    for (const ListedProblem& listed : workload(race.network, race.keys + pass, race.batch)) {
      if (layers.emplace_back(listed, fmt::format("{}threads={}", options, race.threads)).agrees()) continue;
      return state.SkipWithError(("oneDNN's result differs for " + listed.problem->canonical()).c_str());
    }
  }
  for ([[maybe_unused]] const auto iteration : state) {
    for (Contest& layer : layers) layer.take_turns();
  }

  double ours = 0, theirs = 0, logarithms = 0;
  for (const Contest& layer : layers) {
    ours += layer.count() * layer.seconds;
    theirs += layer.count() * layer.theirs;
    logarithms += std::log(layer.speedup());
  }
  state.counters["convjit_ms"] = ours * 1e3;
  if (std::isinf(theirs)) return;
  const Contest& worst = *std::ranges::min_element(layers, {}, &Contest::speedup);
  state.counters["speedup"] = theirs / ours;
  state.counters["geomean"] = std::exp(logarithms / static_cast<double>(layers.size()));
  state.counters["worst"] = worst.speedup();
  state.SetLabel(worst.listed.name + " " + worst.result().name);
}

}  // namespace

void register_networks(const std::string& options) {
  for (const std::string layout : {"nhwc", "nchw"}) {
    for (Race race :
         {Race{"vgg16"}, Race{"resnet50"}, Race{"resnet50", "math=strict"}, Race{"resnet50", "", 0, false, 2},
          Race{"mobilenet_v2"}, Race{"assorted"}, Race{"resnet50", "", 8, true}, Race{"mobilenet_v2", "", 8, true},
          Race{"resnet50", "type=f64", 4, true}, Race{"unusual", "", 0, true}, Race{"dilated-and-3d"},
          Race{"dilated-and-3d", "", 0, true}, Race{"resnet50", "type=u8"}, Race{"vgg16", "type=u8"},
          Race{"mobilenet_v2", "type=u8"}, Race{"resnet50", "type=bf16"}, Race{"resnet50", "type=bf16", 8, true}}) {
      const std::string name =
          fmt::format("{}/{}/{}/{}threads:{}", race.trains ? "training" : "inference", race.network, layout,
                      race.keys.empty() ? "" : race.keys + "/", race.threads);
      race.keys += " layout=" + layout;
      benchmark::RegisterBenchmark(name.c_str(), run_race, race, options)
          ->Iterations(race.trains ? 4 : 20)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace cj::bench
