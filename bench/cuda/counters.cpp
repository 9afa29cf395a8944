// How well the default GPU schedules use memory and issue slots, by the simulator's counters and by their machine
// code. It times no kernel.
#include <benchmark/benchmark.h>

#include "bench/cuda/machine_code.h"
#include "bench/layer.h"
#include "tests/scratch_folder.h"
#include "tests/shell.h"
#include "tests/simulator/client.h"

namespace cj::bench {
namespace {

using simulator::Counters;

/// A ratio of two counters: over all layers with their repeats, and for the worst.
struct Ratio {
  const char* name;
  std::int64_t Counters::*part, Counters::*whole;
  bool is_loss = false;
};
constexpr Ratio sector_use{"sector_use", &Counters::used_bytes, &Counters::sector_bytes};
constexpr Ratio conflicts{"wavefronts", &Counters::wavefronts, &Counters::least_wavefronts, true};
constexpr Ratio fma_share{"fma_share", &Counters::multiply_adds, &Counters::instructions};

struct Survey {
  const char *list, *keys;
  int batch;
  const char* filter;  // a part of the schedule, or of the problem
  std::vector<Ratio> ratios;
};

void count(benchmark::State& state, const Survey& survey) {
  std::vector<std::pair<ListedProblem, Counters>> results;
  for ([[maybe_unused]] const auto once : state) {
    for (const ListedProblem& listed : all_passes(survey.list, survey.keys, survey.batch)) {
      const std::string schedule = default_schedule(*listed.problem, parse_options("backend=cuda"));
      if ((listed.problem->canonical() + schedule).find(survey.filter) == std::string::npos) continue;
      const Layer layer(listed, "backend=cuda");
      simulator::take_counters();
      layer.trial.run();
      results.emplace_back(listed, simulator::take_counters());
    }
  }
  std::string label = "worst:";
  for (const Ratio& ratio : survey.ratios) {
    double part = 0, whole = 0, worst = ratio.is_loss ? 0 : 1;
    std::string worst_name;
    for (const auto& [listed, counters] : results) {
      const auto own_part = static_cast<double>(counters.*ratio.part),
                 own_whole = static_cast<double>(counters.*ratio.whole);
      part += static_cast<double>(listed.count) * own_part;
      whole += static_cast<double>(listed.count) * own_whole;
      if (own_whole == 0 || (own_part / own_whole > worst) != ratio.is_loss) continue;
      worst = own_part / own_whole;
      worst_name = listed.name;
    }
    state.counters[ratio.name] = part / whole;
    state.counters[fmt::format("{}_worst", ratio.name)] = worst;
    label += " " + worst_name;
  }
  state.SetLabel(label);
}

/// Over ResNet-50's forward layers at batch 32, weighted by their work.
void count_machine_code(benchmark::State& state, const char* keys, const char* multiplier) {
  const Options options = parse_options_offline("backend=cuda isa=sm_80");
  double weighted = 0, work = 0, worst = 0;
  for ([[maybe_unused]] const auto once : state) {
    for (const ListedProblem& listed : workload("resnet50", fmt::format("layout=nhwc w.constant=1 {}", keys), 32)) {
      const std::optional<double> ratio = instructions_per_product(*listed.problem, options, multiplier);
      if (!ratio) continue;
      const double own = static_cast<double>(listed.count) * listed.problem->operations();
      weighted += own * *ratio;
      work += own;
      if (*ratio > worst) state.SetLabel("worst: " + listed.name);
      worst = std::max(worst, *ratio);
    }
  }
  state.counters["per_product"] = weighted / work;
  state.counters["per_product_worst"] = worst;
}

/// From the parsed problem to a loaded kernel, in a process that finds it on disk. The driver has started.
void second_process(benchmark::State& state) {
  const test::ScratchFolder folder;
  const std::string command = fmt::format(
      "CONVJIT_VERBOSE=1 CONVJIT_CACHE_DIR='{}' '{}' run conv input=1x64x28x28 filters=64 kernel=3 pad=1 layout=nhwc "
      "--backend cuda 2>&1",
      folder.path.string(), simulator::beside_program("convjit"));
  const auto seconds = [&] {
    const std::string log = test::shell(command).output;
    return std::stod(log.substr(log.find(" in ") + 4)) / 1e3;
  };
  state.counters["first_ms"] = seconds() * 1e3;
  for ([[maybe_unused]] const auto once : state) state.SetIterationTime(seconds());
}

}  // namespace
}  // namespace cj::bench

int main(int count, char** words) try {
  using namespace cj::bench;
  cj::simulator::select();
  benchmark::Initialize(&count, words);
  for (const Survey& survey : {Survey{"pooling", "layout=nhwc", 0, "", {sector_use}},
                               {"mobilenet_v2", "layout=nhwc", 8, "groups=", {sector_use}},
                               {"resnet50", "layout=nhwc", 1, "gemm", {conflicts, fma_share}},
                               {"resnet50", "layout=nchw", 1, "gemm", {conflicts, fma_share}},
                               {"resnet50", "layout=nhwc type=f16", 1, "gemm", {conflicts}},
                               {"resnet50", "layout=nchw type=f16", 1, "gemm", {conflicts}},
                               {"resnet50", "layout=nhwc math=tf32", 1, "gemm", {conflicts}}}) {
    benchmark::RegisterBenchmark(fmt::format("simulated/{}/{}", survey.list, survey.keys).c_str(), cj::bench::count,
                                 survey)
        ->Iterations(1)
        ->Unit(benchmark::kSecond);
  }
  for (const auto& [keys, multiplier] : {std::pair{"type=f32", "FFMA"},
                                         {"math=tf32", "HMMA.1688"},
                                         {"type=f16", "HMMA.16816"},
                                         {"type=u8", "IMMA.16832"}}) {
    benchmark::RegisterBenchmark(fmt::format("machine/resnet50/{}", keys).c_str(), count_machine_code, keys, multiplier)
        ->Iterations(1)
        ->Unit(benchmark::kSecond);
  }
  benchmark::RegisterBenchmark("second_process", second_process)
      ->UseManualTime()
      ->Iterations(10)
      ->Unit(benchmark::kMillisecond);
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
