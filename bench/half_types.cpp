// Networks in f16 and bf16, in turns with the same layers in f32, on one thread.
#include <benchmark/benchmark.h>

#include "bench/layer.h"

namespace cj::bench {
namespace {

void against_f32(benchmark::State& state, const std::string& network, const std::string& keys, bool trains,
                 const std::string& options) {
  constexpr std::array types{"f32", "f16", "bf16"};
  std::array<std::vector<Layer>, types.size()> layers;
  for (size_t t = 0; t < types.size(); ++t) {
    const std::string own = fmt::format("{} type={}", keys, types[t]);
    for (const ListedProblem& listed : trains ? all_passes(network, own, 4) : workload(network, own + " w.constant=1"))
      layers[t].emplace_back(listed, options);
  }
  for ([[maybe_unused]] const auto iteration : state) {
    for (size_t i = 0; i < layers[0].size(); ++i) {
      for (std::vector<Layer>& of_type : layers) of_type[i].take_turn();
    }
  }
  std::array<double, types.size()> seconds{};
  for (size_t t = 0; t < types.size(); ++t) {
    for (const Layer& layer : layers[t]) seconds[t] += layer.count() * layer.seconds;
    if (t > 0) state.counters[types[t]] = seconds[0] / seconds[t];
  }
}

}  // namespace

void register_half_types(const std::string& options) {
  for (const std::string network : {"resnet50", "mobilenet_v2"}) {
    for (const bool trains : {false, true}) {
      for (const std::string layout : {"nhwc", "nchw"}) {
        const std::string name = fmt::format("half_types/{}/{}/{}", network, trains ? "training" : "inference", layout);
        benchmark::RegisterBenchmark(name.c_str(), against_f32, network, "layout=" + layout, trains,
                                     options + "threads=1")
            ->Iterations(trains ? 3 : 10)
            ->Unit(benchmark::kMillisecond);
      }
    }
  }
}

}  // namespace cj::bench
