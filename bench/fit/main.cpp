// `./dev fit`: times plans on this processor, fits the cost model's prices, and judges them on other problems.
#include <CLI/CLI.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "bench/benchmarks.h"
#include "bench/fit/fitter.h"
#include "bench/fit/layers.h"
#include "bench/fit/survey.h"
#include "compiler/cuda/architecture.h"
#include "runtime/host/files.h"
#include "runtime/tools/measure/timing.h"
#include "templates/operators.h"
#include "templates/problem/fields.h"

namespace cj::fit {
namespace {

const std::filesystem::path folder = SOURCE_DIR "/bench/timings";
constexpr int sweeps = 3;

void print(std::string_view label, const Regret& regret) {
  fmt::print("{}: mean regret {:.3f}, worst {:.2f} {}\n", label, regret.mean, regret.worst, regret.worst_problem);
  (void)std::fflush(stdout);
}

/// In rounds, each of which looks at the plans that the prices so far prefer. Problems that have `changed` in a
/// schedule are timed again first.
void add_timings(Options options, int problems, const std::string& changed) {
  constexpr int rounds = 4;
  constexpr size_t plans = 16;
  constexpr double most_cycles = 2e8;
  const std::string path = folder / fmt::format("{}-{}.txt", host().family, options.isa);
  Timings timings = std::filesystem::exists(path) ? Timings::parse(read_file(path)) : Timings{host(), options.cpu_isa};
  int seed = 2 * static_cast<int>(timings.problems.size());  // past those of earlier runs
  Machine machine = machine_of(options.target);
  options.target.machine = &machine;
  for (Timed& timed : timings.problems) {
    if (changed.empty() || std::ranges::none_of(timed.runs, [&](const auto& run) {
          return run.schedule.find(changed) != std::string::npos;
        }))
      continue;
    const std::unique_ptr<const Problem> problem = parse_problem(timed.problem);
    timed = time_schedules(*problem, sample_schedules(*problem, options.target, plans), options);
  }
  for (int round = 0; round < (problems > 0 ? rounds : 1); ++round) {
    if (round > 0) machine = fitted(timings.problems, timings.target(), 0);
    for (int added = 0; added < problems / rounds;) {
      const std::unique_ptr<const Problem> problem = parse_problem(random_layer(seed++));
      const std::vector<std::string> schedules = sample_schedules(*problem, options.target, plans);
      if (schedules.size() < 2 || problem->candidates(options.target, 1).front().cycles > most_cycles) continue;
      timings.problems.push_back(time_schedules(*problem, schedules, options));
      ++added;
    }
    write_file(path, timings.spell());
    fmt::print("{} has {} problems\n", path, timings.problems.size());
    (void)std::fflush(stdout);
  }
}

/// Rewrites fitted.def, and returns the prices for these options.
Machine fit_all(const Options& options) {
  std::string rows = "// Written by `./dev fit` from the timings in bench/timings.\n";
  Machine own;
  for (const std::filesystem::path& path :
       std::set<std::filesystem::path>(std::filesystem::directory_iterator(folder), {})) {
    const Timings timings = Timings::parse(read_file(path));
    const Machine machine = fitted(timings.problems, timings.target(), sweeps);
    rows += spell_row(timings.cpu.family, timings.target(), machine);
    print(path.stem().string() + ", general prices", Regret::of(timings.problems, timings.target(), general_machine));
    print(path.stem().string() + ", fitted prices", Regret::of(timings.problems, timings.target(), machine));
    if (timings.cpu.family == host().family && timings.isa == options.cpu_isa) own = machine;
  }
  write_file(SOURCE_DIR "/runtime/options/fitted.def", rows);
  return own;
}

/// The rows that `./dev gpu` left, by instruction set.
std::map<std::string, std::vector<Timed>> read_surveys() {
  std::map<std::string, std::vector<Timed>> surveys;
  for (const std::filesystem::path& path :
       std::set<std::filesystem::path>(std::filesystem::directory_iterator(SOURCE_DIR "/bench/cuda/timings"), {})) {
    if (!path.string().ends_with("survey.jsonl")) continue;
    const std::string text = read_file(path);
    for (const std::string_view line : split(text, '\n')) {
      if (line.empty()) continue;
      const auto row = nlohmann::json::parse(line);
      if (row.contains("error") || row.at("seconds").size() < 2) continue;
      Timed& timed = surveys[row.at("isa")].emplace_back(row.at("problem"));
      for (const auto& [schedule, seconds] : row.at("seconds").items()) timed.runs.push_back({schedule, seconds});
    }
  }
  return surveys;
}

/// Rewrites fitted_gpus.def. It needs no GPU, so it judges each half of a survey by the prices of the other half.
void fit_gpus() {
  std::string rows = "// Written by `./dev fit --gpus` from the surveys in bench/cuda/timings.\n";
  for (const auto& [isa, problems] : read_surveys()) {
    const Target target = parse_options_offline("backend=cuda isa=" + isa).target;
    const std::array halves{std::span(problems).first(problems.size() / 2),
                            std::span(problems).subspan(problems.size() / 2)};
    double gain = 1;
    for (const size_t half : {0, 1}) {
      const std::string label = fmt::format("{}, {} problems that were not fitted", isa, halves.at(half).size());
      const Regret general = Regret::of(halves.at(half), target, general_machine),
                   own = Regret::of(halves.at(half), target, fitted(halves.at(1 - half), target, sweeps));
      print(label + ", general prices", general);
      print(label + ", fitted prices", own);
      gain *= std::sqrt(general.mean / own.mean);
    }
    // A fit that explains no more would only move the choices among plans that the survey has not timed.
    constexpr double least_gain = 1.01;
    rows += gain < least_gain
                ? fmt::format("// {} gains too little over the general prices.\n", isa)
                : spell_row(cuda::isa_of(target.gpu.generation), target, fitted(problems, target, sweeps));
  }
  write_file(SOURCE_DIR "/runtime/options/fitted_gpus.def", rows);
}

void judge(const std::string& list, const Options& options) {
  constexpr size_t plans = 30;
  std::vector<Timed> timed;
  for (const char* layout : {"layout=nhwc", "layout=nchw"}) {
    for (const ListedProblem& listed : bench::all_passes(list, layout)) {
      const bool is_inference = listed.name.ends_with("/forward") && listed.problem->canonical().starts_with("conv");
      const auto problem = parse_problem(listed.problem->canonical() + (is_inference ? " w.constant=1" : ""));
      const std::vector<std::string> schedules = sample_schedules(*problem, options.target, plans);
      if (schedules.size() > 1) timed.push_back(time_schedules(*problem, schedules, options));
    }
  }
  const std::string label = fmt::format("{}, {} problems that were not fitted", list, timed.size());
  print(label + ", general prices", Regret::of(timed, options.target, general_machine));
  print(label + ", fitted prices", Regret::of(timed, [](const Timed&) { return 0; }));
}

}  // namespace
}  // namespace cj::fit

int main(int argc, char** argv) try {
  int problems = 1200;
  std::string isa, changed;
  std::vector<std::string> lists{"mobilenet_v2", "pooling"};
  CLI::App parser("Fits the cost model to this processor", "./dev fit");
  parser
      .add_option("--problems", problems,
                  "How many random problems to time; 0 fits again to the timings that there are")
      ->capture_default_str();
  parser.add_option("--changed", changed,
                    "A variant or solver whose code has changed, and whose problems are timed again");
  parser.add_option("--isa", isa, "The instruction set, if not the best");
  parser.add_option("lists", lists, "The problem lists on which to measure the regret")->capture_default_str();
  bool fits_gpus = false;
  parser.add_flag("--gpus", fits_gpus, "Only fit the GPUs' prices, to the surveys in bench/cuda/timings");
  CLI11_PARSE(parser, argc, argv);
  if (fits_gpus) {
    cj::fit::fit_gpus();
    return 0;
  }

  cj::Options options = cj::parse_options(isa.empty() ? "threads=1" : "threads=1 isa=" + isa);
  if (problems > 0 || !changed.empty()) cj::fit::add_timings(options, problems, changed);
  const cj::Machine machine = cj::fit::fit_all(options);
  options.target.machine = &machine;
  for (const std::string& list : lists) cj::fit::judge(list, options);
  return 0;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "fit: %s\n", error.what());
  return 1;
}
