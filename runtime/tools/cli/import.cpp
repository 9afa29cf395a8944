#include "runtime/tools/import/import.h"

#include "runtime/host/files.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/models.h"
#include "runtime/tools/cli/report.h"

namespace cj::cli {

Json list_problems(const std::vector<ListedProblem>& all, const Request& request) {
  Json problems = Json::array();
  for (const ListedProblem& listed : all) {
    if (!request.json)
      fmt::print("{}{}{}\n", listed.name, listed.name.empty() ? "" : ": ", listed.problem->canonical());
    problems.push_back({{"name", listed.name}, {"problem", listed.problem->canonical()}, {"line", listed.line}});
  }
  return problems;
}

int import_list(const Request& request) {
  if (names_model(request)) return import_model(request);
  if (!split_words(request.options).empty()) fail(Fault::invalid, "--isa, --cpu and --threads apply only to a model");
  const importing::Imported imported =
      importing::convert(read_file(request.subject), request.subject, request.driver, request.keys);
  Json skipped = Json::array();
  for (const auto& [cause, line, count] : imported.skipped) {
    print_note(fmt::format("{}:{}: skipped {}{}", request.subject, line, cause,
                           count == 1 ? "" : fmt::format(", and {} more", count - 1)));
    skipped.push_back({{"what", cause}, {"line", line}, {"count", count}});
  }
  if (imported.problems.empty()) {
    fail(Fault::invalid, "{}: it has no convolution or pooling, as an ONEDNN_VERBOSE log or as benchdnn's shapes",
         request.subject);
  }
  const Json problems = list_problems(imported.problems, request);
  if (request.json) print_json({{"problems", problems}, {"skipped", skipped}});
  return 0;
}

}  // namespace cj::cli
