// The layers of each network, in turns with oneDNN on the same memory. A layer's time is its fastest
// run, with warm caches; a network's time is the sum over its layers.
#include <benchmark/benchmark.h>
#include <omp.h>

#include <algorithm>
#include <cmath>

#include "bench/benchmarks.h"
#include "bench/onednn.h"
#include "runtime/cli/check.h"
#include "runtime/cli/measure.h"
#include "runtime/specializer.h"
#include "templates/conv/problem.h"

namespace cj::bench {
namespace {

struct Race {
  std::string network, layout, math = "fast";
  int threads = 1;
};

class Layer {
 public:
  Layer(const cli::ListedProblem& listed, const Options& options)
      : kernel_(specialize(*listed.problem, options)), trial_(kernel_, cli::random_tensors(kernel_->arguments, 1)) {
    const std::vector<std::string_view> words = split_words(kernel_->problem);
    const auto pointer = [&](std::string_view name) { return trial_.pointers()[kernel_->index_of(name)]; };
    rivals_ = onednn_ways(conv::parse_convolution(Words(words).subspan(1)), pointer("x"), pointer("w"), pointer("y"));
  }

  /// A race between different computations would mean nothing.
  bool agrees() const {
    trial_.run();
    const cli::Expected ours{trial_.read("y")};
    return std::ranges::all_of(rivals_, [&](const auto& rival) {
      std::fill_n(static_cast<float*>(trial_.pointers()[kernel_->index_of("y")]), ours.values.size(), NAN);
      rival();
      return cli::relative_error(trial_.read("y"), ours) <= cli::error_bound(ir::Scalar::f32);
    });
  }

  void take_turns() {
    constexpr double seconds = 0.004;
    ours = std::min(ours, cli::fastest_seconds([&] { trial_.run(); }, seconds));
    for (const auto& rival : rivals_) theirs = std::min(theirs, cli::fastest_seconds(rival, seconds));
  }

  double ours = INFINITY, theirs = INFINITY;

 private:
  std::shared_ptr<const Kernel> kernel_;
  cli::Trial trial_;
  std::vector<std::function<void()>> rivals_;
};

void run_race(benchmark::State& state, const Race& race, const std::string& options) {
  omp_set_num_threads(race.threads);  // for oneDNN
  const std::vector<cli::ListedProblem> list =
      workload(race.network, fmt::format("layout={} math={}", race.layout, race.math));
  std::vector<Layer> layers;
  for (const cli::ListedProblem& listed : list) {
    if (layers.emplace_back(listed, parse_options(fmt::format("{}threads={}", options, race.threads))).agrees())
      continue;
    return state.SkipWithError(("oneDNN's result differs for " + listed.name).c_str());
  }
  const auto total = [&](double Layer::* seconds) {
    double sum = 0;
    for (size_t i = 0; i < list.size(); ++i) sum += static_cast<double>(list[i].count) * (layers[i].*seconds);
    return sum;
  };
  for ([[maybe_unused]] const auto iteration : state) {
    for (Layer& layer : layers) layer.take_turns();
  }

  state.counters["convjit_ms"] = total(&Layer::ours) * 1e3;
  if (std::isinf(total(&Layer::theirs))) return;
  const auto speedup = [](const Layer& layer) { return layer.theirs / layer.ours; };
  const auto worst = std::ranges::min_element(layers, {}, speedup);
  state.counters["onednn_ms"] = total(&Layer::theirs) * 1e3;
  state.counters["speedup"] = total(&Layer::theirs) / total(&Layer::ours);
  state.counters["worst"] = speedup(*worst);
  state.SetLabel(list[worst - layers.begin()].name);
}

}  // namespace

void register_networks(const std::string& options) {
  for (const std::string layout : {"nhwc", "nchw"}) {
    for (const Race& race :
         {Race{"vgg16", layout}, Race{"resnet50", layout}, Race{"resnet50", layout, "strict"},
          Race{"resnet50", layout, "fast", 2}, Race{"mobilenet_v2", layout}, Race{"assorted", layout}}) {
      const std::string name =
          fmt::format("network/{}/{}/{}/threads:{}", race.network, layout, race.math, race.threads);
      benchmark::RegisterBenchmark(name.c_str(), run_race, race, options)
          ->Iterations(20)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace cj::bench
