#include <algorithm>
#include <cmath>

#include "runtime/jit/specializer.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/models.h"
#include "runtime/tools/cli/report.h"
#include "runtime/tools/lists/problem_list.h"
#include "runtime/tools/measure/check.h"
#include "runtime/tools/measure/timing.h"

namespace cj::cli {
namespace {

class Bench {
 public:
  explicit Bench(const Request& request)
      : request_(request), options_(with_records(parse_options(request.options), request)) {}

  int run() {
    const std::vector<ListedProblem> problems = list_or_problem(request_.subject, request_.keys);
    for (const ListedProblem& listed : problems) {
      name_width_ = std::max(name_width_, listed.name.size());
      const ir::Scalar scalar = ir::arithmetic_of(listed.problem->scalar());
      if (!peaks_.contains(scalar) && has_peak()) peaks_[scalar] = measure::measure_peak(options_, scalar);
    }
    const int64_t threads = options_.target.threads;
    say("{}, {}{}\n", processor(), options_.isa,
        is_on_gpu() ? "" : fmt::format(", {} thread{}", threads, threads == 1 ? "" : "s"));
    for (const auto& [scalar, peak] : peaks_)
      say("measured {} peak: {:.1f} GFLOP/s\n", ir::name_of(scalar), peak / 1e9);
    say("\n{:{}} count compile ms    run us GFLOP/s  peak{}  schedule\n", "name", name_width_,
        request_.check ? "    error" : "");
    for (const ListedProblem& listed : problems) measure_problem(listed);
    say("\ntotal, with repeats: {:.3f} ms, {:.1f} GFLOP/s\n", seconds_ * 1e3, operations_ / seconds_ / 1e9);
    if (request_.json) print_json(summary());
    if (failures_ > 0) fail(Fault::internal, "{} of the results failed the check", failures_);
    return 0;
  }

 private:
  template <class... Arguments>
  void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) const {
    if (request_.json) return;
    fmt::print(format, std::forward<Arguments>(arguments)...);
    (void)std::fflush(stdout);
  }

  bool is_on_gpu() const { return options_.backend == Backend::cuda; }
  bool has_peak() const { return !options_.target.is_gpu(); }
  std::string processor() const { return is_on_gpu() ? cuda::Device::numbered(options_.device).name : host().name; }

  Json summary() const {
    Json peaks;
    for (const auto& [scalar, peak] : peaks_) peaks[ir::name_of(scalar)] = peak / 1e9;
    return {{"processor", processor()},
            {"options", options_.canonical()},
            {"peak_gflops", peaks},
            {"total_seconds", seconds_},
            {"results", results_}};
  }

  void measure_problem(const ListedProblem& listed) {
    const Problem& problem = *listed.problem;
    const measure::Arrays tensors = measure::random_tensors(problem, request_.seed);
    const bool is_forced = !options_.schedule.empty();
    Options options = options_;
    for (bool is_first = true;
         const Candidate& candidate : problem.candidates(options.target, is_forced ? 1 : request_.candidates)) {
      // The first leaves the choice to the records or the cost model, whose time is part of compiling.
      if (!is_first) options.schedule = candidate.schedule;
      Json& result =
          results_.emplace_back(Json{{"name", listed.name}, {"problem", problem.canonical()}, {"count", listed.count}});
      const double seconds = measure_kernel(listed, options, tensors, result);
      if (result["schedule"] == candidate.schedule) result["estimated_cycles"] = candidate.cycles;
      if (!std::exchange(is_first, false)) continue;
      seconds_ += static_cast<double>(listed.count) * seconds;
      operations_ += static_cast<double>(listed.count) * problem.operations();
    }
  }

  double measure_kernel(const ListedProblem& listed, const Options& options, const measure::Arrays& tensors,
                        Json& result) {
    std::shared_ptr<const Kernel> kernel;
    const auto compile = [&] { kernel = specialize(*listed.problem, options); };
    const double compiling = is_on_gpu() ? measure::seconds_of(compile) : measure::fastest_seconds(compile, 0);
    print_note(kernel->note);
    const measure::Trial trial(kernel, tensors);
    std::string error;
    if (request_.check) {
      const measure::Verdict verdict = measure::run_and_check(*kernel, trial);
      result["check"] = {{"passed", verdict.passes()}, {"error", verdict.error}, {"bound", verdict.bound}};
      error = verdict.passes() ? fmt::format(" {:8.1e}", verdict.error) : "   FAILED";
      failures_ += verdict.passes() ? 0 : 1;
    }
    const double seconds = measure::seconds_per_run(*kernel, trial, request_.seconds);
    const double rate = listed.problem->operations() / seconds;
    const ir::Scalar scalar = ir::arithmetic_of(element_type(kernel->arguments));
    const double share = has_peak() ? rate / peaks_.at(scalar) : NAN;
    result.update({{"schedule", kernel->schedule},
                   {"origin", kernel->origin},
                   {"compile_seconds", compiling},
                   {"run_seconds", seconds},
                   {"gflops", rate / 1e9},
                   {"share_of_peak", share}});
    say("{:{}} {:5} {:10.2f} {:9.1f} {:7.1f} {:>5}{}  {}\n", listed.name.empty() ? "-" : listed.name, name_width_,
        listed.count, compiling * 1e3, seconds * 1e6, rate / 1e9,
        has_peak() ? fmt::format("{:.0f}%", share * 100) : "-", error, kernel->schedule);
    return seconds;
  }

  const Request& request_;
  Options options_;
  std::map<ir::Scalar, double> peaks_;
  size_t name_width_ = 4;
  Json results_ = Json::array();
  double seconds_ = 0, operations_ = 0;
  int failures_ = 0;
};

}  // namespace

int bench(const Request& request) {
  setenv("CONVJIT_CACHE_BYTES", "0", 1);  // or a hit would be timed as a compile
  return names_model(request) ? bench_model(request) : Bench(request).run();
}

}  // namespace cj::cli
