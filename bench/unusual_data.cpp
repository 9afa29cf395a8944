// Layers that use Winograd's method, on data that sends all their work to plain sums, against math=strict.
#include <benchmark/benchmark.h>

#include "bench/layer.h"
#include "templates/operators.h"

namespace cj::bench {
namespace {

measure::Arrays scatter_nans(measure::Arrays tensors) {
  measure::Array& input = tensors.at(tensors.contains("dy") ? "dy" : "x");
  for (size_t i = 0; i < input.size(); i += 11) input[i] = NAN;
  return tensors;
}

measure::Arrays make_filter_whole(measure::Arrays tensors) {
  for (double& weight : tensors.at("w")) weight = std::copysign(1, weight);
  return tensors;
}

void against_strict(benchmark::State& state, const std::string& list, const std::string& keys,
                    const Layer::Change& change, const std::string& options) {
  const std::vector<ListedProblem> usual = workload(list, keys), plain = workload(list, keys + " math=strict");
  std::vector<std::pair<Layer, Layer>> pairs;
  for (size_t i = 0; i < usual.size(); ++i) {
    if (default_schedule(*usual[i].problem, parse_options(options)).find("winograd") != std::string::npos)
      pairs.emplace_back(Layer(usual[i], options, change), Layer(plain[i], options, change));
  }
  for ([[maybe_unused]] const auto iteration : state) {
    for (auto& [fast, strict] : pairs) {
      fast.take_turn();
      strict.take_turn();
    }
  }
  double total = 0, strict_total = 0, worst = INFINITY;
  for (const auto& [fast, strict] : pairs) {
    total += fast.count() * fast.seconds;
    strict_total += strict.count() * strict.seconds;
    if (strict.seconds / fast.seconds < worst) state.SetLabel(fast.listed.name);
    worst = std::min(worst, strict.seconds / fast.seconds);
  }
  state.counters["share"] = strict_total / total;
  state.counters["worst"] = worst;
}

}  // namespace

void register_unusual_data(const std::string& options) {
  const std::array<std::pair<const char*, Layer::Change>, 2> changes{
      {{"nans", scatter_nans}, {"whole", make_filter_whole}}};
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
