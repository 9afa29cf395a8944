#include <filesystem>

#include "runtime/host/files.h"
#include "runtime/records/records.h"
#include "runtime/tools/aot/library.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/models.h"
#include "runtime/tools/cli/report.h"

namespace cj::cli {

int generate(const Request& request) {
  aot::Targets targets = aot::parse_targets(request.targets, request.options);
  const std::shared_ptr<const Records> records = read_records(request);
  aot::adopt_records(targets, records, request.cpu, request.processor);
  std::vector<Hardware> adopted;
  for (const Options& options : targets.options) {
    if (options.records) adopted.push_back(Hardware::of(options));
  }
  for (const std::string& note : records->notes_for(adopted)) print_note(note);
  const auto of_model = [&](const OpenModel& model) {
    return aot::generate(request.library, model.network(), model.shapes, targets);
  };
  const aot::Library library =
      names_model(request)
          ? of_model(OpenModel(request))
          : aot::generate(request.library,
                          parse_problem_lines(read_file(request.subject), request.subject, request.keys),
                          request.subject, targets);
  const std::filesystem::path folder = request.output;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail(Fault::invalid, "cannot make the folder '{}': {}", request.output, error.message());
  const std::string header = folder / (request.library + ".h"), archive = folder / ("lib" + request.library + ".a");
  write_files({{archive, library.archive}, {header, library.header}});

  Json functions = Json::array();
  int tuned = 0;
  for (const aot::Unit& unit : library.units) {
    Json schedules, origins, bytes;
    for (const aot::Unit::Variant& variant : unit.variants) {
      schedules[variant.options.isa] = variant.schedule;
      origins[variant.options.isa] = variant.origin;
      tuned += variant.origin == "model" ? 0 : 1;
      print_note(variant.note);
    }
    for (const Argument& argument : unit.arguments) bytes[argument.name] = argument.bytes();
    for (const std::string& name : unit.names)
      functions.push_back(
          {{"name", name}, {"problem", unit.title}, {"bytes", bytes}, {"schedules", schedules}, {"origins", origins}});
  }
  request.json ? print_json({{"header", header}, {"library", archive}, {"functions", functions}})
               : fmt::print("wrote {} and {}: {} {}, {} bytes{}\n", header, archive, functions.size(),
                            names_model(request)    ? "model"
                            : functions.size() == 1 ? "layer"
                                                    : "layers",
                            library.archive.size(),
                            request.records.empty() || names_model(request)
                                ? ""
                                : fmt::format(", {} of the kernels from records", tuned));
  return 0;
}

}  // namespace cj::cli
