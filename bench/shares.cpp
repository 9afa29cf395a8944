// Speeds as a share of a ceiling that is measured in turns with them, on one thread.
#include <benchmark/benchmark.h>

#include <cstring>

#include "bench/layer.h"
#include "templates/operators.h"

namespace cj::bench {
namespace {

/// Against a memcpy that reads and writes as many bytes as the problem's tensors hold.
void share_of_copy(benchmark::State& state, const ListedProblem& listed, const std::string& options) {
  Layer layer(listed, options);
  size_t bytes = 0;
  for (const Argument& argument : layer.kernel->arguments) bytes += argument.is_tensor() ? argument.bytes() : 0;
  const std::vector<char> from(bytes / 2, 1);
  std::vector<char> to(bytes / 2, 2);
  double copying = INFINITY;
  for ([[maybe_unused]] const auto iteration : state) {
    constexpr double length = 0.03;  // the last cache takes several runs to adopt other data
    layer.take_turn(length);
    copying = std::min(copying,
                       measure::fastest_seconds(
                           [&] { benchmark::DoNotOptimize(std::memcpy(to.data(), from.data(), to.size())); }, length));
  }
  state.counters["us"] = layer.seconds * 1e6;
  state.counters["share_of_copy"] = copying / layer.seconds;
}

std::vector<Layer> resnet(const std::string& keys, int batch, const std::string& options) {
  std::vector<Layer> layers;
  for (const ListedProblem& listed : workload("resnet50", keys + " w.constant=1", batch))
    layers.emplace_back(listed, options);
  return layers;
}

double total_seconds(const std::vector<Layer>& layers) {
  double sum = 0;
  for (const Layer& layer : layers) sum += layer.count() * layer.seconds;
  return sum;
}

void share_of_nhwc(benchmark::State& state, const std::string& layout, const std::string& options) {
  std::vector<Layer> ours = resnet("layout=" + layout, 16, options), usual = resnet("layout=nhwc", 16, options);
  for ([[maybe_unused]] const auto iteration : state) {
    for (size_t i = 0; i < ours.size(); ++i) {
      ours[i].take_turn();
      usual[i].take_turn();
    }
  }
  double worst = INFINITY;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (usual[i].seconds / ours[i].seconds >= worst) continue;
    worst = usual[i].seconds / ours[i].seconds;
    state.SetLabel(ours[i].listed.name);
  }
  state.counters["share_of_nhwc"] = total_seconds(usual) / total_seconds(ours);
  state.counters["worst"] = worst;
}

void share_of_f64_peak(benchmark::State& state, const std::string& layout, const std::string& options) {
  std::vector<Layer> layers = resnet("type=f64 math=strict layout=" + layout, 0, options);
  measure::PeakProbe probe(parse_options(options), ir::Scalar::f64);
  double probing = INFINITY, operations = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    for (Layer& layer : layers) {
      layer.take_turn();
      probing = std::min(probing, measure::fastest_seconds([&] { probe.run(); }, 0));
    }
  }
  for (const Layer& layer : layers) operations += layer.count() * layer.listed.problem->operations();
  state.counters["share_of_peak"] = operations / total_seconds(layers) / (probe.operations() / probing);
}

}  // namespace

void register_shares(const std::string& options) {
  const auto add = [&](const std::string& name, int turns, auto function, const auto& subject) {
    benchmark::RegisterBenchmark(name.c_str(), function, subject, options + "threads=1")
        ->Iterations(turns)
        ->Unit(benchmark::kMillisecond);
  };
  for (const std::string layout : {"nhwc", "nchw"}) {
    for (const std::string pass : {"forward", "backward"}) {
      for (ListedProblem listed : workload("pooling", fmt::format("layout={} pass={}", layout, pass))) {
        if (listed.problem->canonical().starts_with("maxpool"))
          listed.problem = parse_problem(listed.problem->canonical() + " indices=compact");
        add(fmt::format("pooling/{}/{}/{}", listed.name, layout, pass), 10, share_of_copy, listed);
      }
      for (const ListedProblem& listed : workload("companions", fmt::format("layout={} pass={}", layout, pass)))
        add(fmt::format("companions/{}/{}/{}", listed.name, layout, pass), 10, share_of_copy, listed);
    }
    add("reorder/to_" + layout, 10, share_of_copy,
        ListedProblem{
            "", parse_problem(fmt::format("reorder input=4x64x56x56 {}.layout=nhwc", layout == "nhwc" ? "y" : "x"))});
    add("f64/resnet50/" + layout, 10, share_of_f64_peak, layout);
  }
  for (const std::string layout : {"chwn", "nchw8c", "nchw16c"})
    add("layouts/resnet50/" + layout, 3, share_of_nhwc, layout);
}

}  // namespace cj::bench
