#include "compiler/ir/print.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/report.h"
#include "runtime/specializer.h"

namespace cj::cli {

int show(const Request& request) {
  if (request.form != "schedule" && request.form != "ir")
    fail(Fault::unsupported, "--as {} is not supported yet", request.form);
  const std::unique_ptr<const Problem> problem = parse_problem(request.subject);
  const Options options = parse_options(request.options);
  const std::string schedule = choose_schedule(*problem, options);
  std::string passes;
  const ir::Program program =
      lowered_program(*problem, schedule, options.target, [&](std::string_view pass, const ir::Program& result) {
        if (request.every_pass) passes += fmt::format("# after {}\n{}\n", pass, ir::to_string(result));
      });

  Json report{{"problem", problem->canonical()}, {"schedule", schedule}};
  std::string text = schedule + '\n';
  if (request.form == "ir" || request.every_pass)
    report["ir"] = text = request.every_pass ? passes : ir::to_string(program);
  request.json ? print_json(report) : fmt::print("{}", text);
  return 0;
}

}  // namespace cj::cli
