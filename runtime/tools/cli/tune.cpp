#include <algorithm>
#include <filesystem>

#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/models.h"
#include "runtime/tools/cli/page.h"
#include "runtime/tools/cli/progress.h"
#include "runtime/tools/cli/report.h"

namespace cj::cli {
namespace {

using tune::Job;

/// A program that compiles with other options would not use the records.
void compare_options(const std::vector<ListedProblem>& list, const Options& options, Progress& progress) {
  for (const ListedProblem& listed : list) {
    for (const std::string& comment : listed.comments) {
      if (!comment.starts_with("backend=") || comment == options.narrowed_to(listed.problem->scalar()).destination())
        continue;
      return progress.note(
          fmt::format("the problem of line {} was recorded with '{}', but these records will serve '{}'; "
                      "pass the former as flags",
                      listed.line, printable(comment), options.narrowed_to(listed.problem->scalar()).destination()));
    }
  }
}

void print_table(const std::vector<Job>& jobs, const std::string& hardware) {
  size_t width = 5;
  for (const Job& job : jobs) width = std::max(width, job.label().size());
  fmt::print("{}\n\n{:{}} count default us   tuned us speed-up spread  tried  schedule\n", hardware, "name", width);
  for (const Job& job : jobs) {
    fmt::print("{:{}} {:5} ", job.label(), width, job.listed.count);
    if (!job.record) {
      job.failure ? fmt::print("not tuned: {}\n", job.failure->what())
                  : fmt::print("would have {:.1f}% of the budget\n", 100 * job.share);
      continue;
    }
    const Record& record = *job.record;
    fmt::print("{:10.1f} {:10.1f} {:8.2f} {:5.1f}% {:6}  {}\n", record.untuned.seconds * 1e6,
               record.tuned.seconds * 1e6, record.speedup(), 100 * record.tuned.spread, record.candidates,
               record.has_gained() ? record.tuned.schedule : "the default");
  }
  if (const Totals totals = totals_of(jobs); totals.tuned > 0) {
    fmt::print("\ntotal, with repeats: {:.3f} ms by default, {:.3f} ms tuned, {:.2f}x\n", totals.untuned * 1e3,
               totals.tuned * 1e3, totals.untuned / totals.tuned);
  }
}

Json json_of(const Job& job) {
  Json json{{"name", job.listed.name},
            {"problem", job.listed.problem->canonical()},
            {"count", job.listed.count},
            {"share", job.share}};
  if (job.record) json.update({{"resumed", job.was_recorded}, {"record", Json::parse(job.record->spell())}});
  if (job.failure)
    json.update({{"cause", job.failure->what()},
                 {"fault", static_cast<int>(job.failure->fault())},
                 {"lacked_time", job.lacked_time}});
  return json;
}

void check_report_path(const Request& request) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const std::string& other : {request.records, request.subject}) {
    if (fs::weakly_canonical(fs::absolute(request.report), ignored) ==
        fs::weakly_canonical(fs::absolute(other), ignored))
      fail(Fault::invalid, "the report would replace '{}'", other);
  }
  if (!fs::is_directory(fs::absolute(request.report).parent_path(), ignored) ||
      fs::is_directory(request.report, ignored))
    fail(Fault::invalid, "cannot write '{}': its folder is missing, or it is one", request.report);
}

}  // namespace

int tune_list(const Request& request) {
  const double start = tune::now();
  const std::vector<ListedProblem> list = names_model(request)
                                              ? OpenModel(request).layers(parse_options(request.options)).problems
                                              : list_or_problem(request.subject, request.keys);
  const tune::Settings settings{parse_options(request.options),
                                request.records,
                                start,
                                request.budget,
                                {request.shard, request.shards},
                                request.again,
                                !request.report.empty(),
                                request.only.empty() ? "" : SharedKeys(request.keys).parse(request.only)->canonical(),
                                request.dry_run};
  if (settings.options.backend == Backend::interpreter) fail(Fault::invalid, "the interpreter cannot be tuned");
  if (!request.report.empty()) check_report_path(request);

  tune::Results results;
  std::vector<std::string> notes;
  {
    Progress progress(request.json);
    compare_options(list, settings.options, progress);
    results = tune::run_session(list, settings, progress);
    if (const auto count = std::ranges::count(results.jobs, true, &Job::lacked_time); count > 0)
      progress.note(fmt::format("the budget did not reach {} of the problems; run again, or give more", count));
    notes = progress.notes;
  }
  const std::string hardware = Hardware::of(settings.options).describe();
  if (request.json) {
    const Totals totals = totals_of(results.jobs);
    Json jobs = Json::array();
    for (const Job& job : results.jobs) jobs.push_back(json_of(job));
    print_json({{"version", CONVJIT_VERSION},
                {"hardware", hardware},
                {"budget", request.budget},
                {"seconds", tune::now() - start},
                {"default_seconds", totals.untuned},
                {"tuned_seconds", totals.tuned},
                {"notes", notes},
                {"results", jobs}});
  } else {
    print_table(results.jobs, hardware);
  }
  if (!request.report.empty())
    write_file(request.report, report_page(request.subject, hardware, settings.options.target, results));
  return std::ranges::any_of(results.jobs, [](const Job& job) { return job.failure && !job.lacked_time; }) ? 1 : 0;
}

}  // namespace cj::cli
