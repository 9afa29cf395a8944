#include <filesystem>

#include "runtime/aot/library.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/report.h"
#include "runtime/files.h"

namespace cj::cli {

int generate(const Request& request) {
  const aot::Library library =
      aot::generate(request.library, parse_problem_lines(read_file(request.subject), request.subject, request.keys),
                    request.subject, aot::parse_targets(request.targets, request.options));
  const std::filesystem::path folder = request.folder;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail(Fault::invalid, "cannot make the folder '{}': {}", request.folder, error.message());
  const std::string header = folder / (request.library + ".h"), archive = folder / ("lib" + request.library + ".a");
  write_files({{archive, library.archive}, {header, library.header}});

  Json functions = Json::array();
  for (const aot::Unit& unit : library.units) {
    Json schedules, bytes;
    for (const aot::Unit::Variant& variant : unit.variants) schedules[variant.options.isa] = variant.schedule;
    for (const Argument& argument : unit.arguments) bytes[argument.name] = argument.bytes();
    for (const std::string& name : unit.names)
      functions.push_back(
          {{"name", name}, {"problem", unit.problem->canonical()}, {"bytes", bytes}, {"schedules", schedules}});
  }
  request.json ? print_json({{"header", header}, {"library", archive}, {"functions", functions}})
               : fmt::print("wrote {} and {}: {} {}, {} bytes\n", header, archive, functions.size(),
                            functions.size() == 1 ? "layer" : "layers", library.archive.size());
  return 0;
}

}  // namespace cj::cli
