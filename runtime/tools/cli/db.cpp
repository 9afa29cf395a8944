#include <algorithm>

#include "runtime/host/files.h"
#include "runtime/jit/specializer.h"
#include "runtime/records/records.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/report.h"
#include "templates/operators.h"

namespace cj::cli {
namespace {

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) print_note(note);
}

/// Whether it builds for the hardware that it names, which need not be here.
bool builds(const Record& record) try {
  Options options = record.options();
  options.schedule = record.tuned.schedule;
  plan_for(*parse_problem(record.problem), options);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

std::shared_ptr<const Records> read_records(const Request& request) {
  const auto records = std::make_shared<Records>();
  if (!request.records.empty()) records->add(read_file(request.records), request.records);
  return records;
}

Options with_records(Options options, const Request& request) {
  options.records = read_records(request);
  print_notes(options.records->notes_for({Hardware::of(options)}));
  return options;
}

int merge_records(const Request& request) {
  Records records;
  std::vector<std::string> lines;
  for (const std::string& path : request.files)
    std::ranges::move(records.add(read_file(path), path), std::back_inserter(lines));
  print_notes(records.notes_on_damage());
  if (request.output.empty()) {
    for (const std::string& line : lines) fmt::print("{}\n", line);
    return 0;
  }
  const size_t added = append_missing(request.output, lines);
  request.json ? print_json({{"path", request.output}, {"added", added}})
               : fmt::print("added {} record{} to {}\n", added, added == 1 ? "" : "s", request.output);
  return 0;
}

int list_records(const Request& request) {
  Records records;
  for (const std::string& path : request.files) records.add(read_file(path), path);
  print_notes(records.notes());
  Json listed = Json::array();
  std::map<std::string, std::string> tables;  // by hardware
  for (const auto& [problem, rivals] : records.by_problem()) {
    std::vector<std::pair<Hardware, Extensions>> served;
    for (const Record& record : rivals) {
      const std::string_view state = std::ranges::count(served, std::pair(record.hardware, record.extensions)) > 0
                                         ? "replaced"
                                     : builds(record) ? "current"
                                                      : "stale";
      if (state == "current") served.emplace_back(record.hardware, record.extensions);
      listed.push_back({{"place", record.place}, {"state", state}, {"record", Json::parse(record.spell())}});
      tables[record.hardware.describe()] +=
          fmt::format("{:10} {:8} {:10.1f} {:10.1f} {:8.2f}  {}\n", printable(record.date.substr(0, 10)), state,
                      record.untuned.seconds * 1e6, record.tuned.seconds * 1e6, record.speedup(), problem);
    }
  }
  if (request.json) {
    print_json(listed);
    return 0;
  }
  for (const auto& [hardware, rows] : tables)
    fmt::print("{}\ndate       state    default us   tuned us speed-up  problem\n{}\n", hardware, rows);
  fmt::print("{} record{}\n", listed.size(), listed.size() == 1 ? "" : "s");
  return 0;
}

}  // namespace cj::cli
