#include "runtime/host/disk_cache.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/cli/report.h"
#include "templates/problem/fields.h"

namespace cj::cli {

int cache(const Request& request) {
  const DiskCache store = DiskCache::from_environment();
  print_note(store.objection());
  const bool clears = request.subject == "clear";
  Json entries = Json::array();
  std::string text;
  std::uintmax_t total = 0;
  for (const DiskCache::File& file : store.files()) {
    const auto fields = DiskCache::read(file.path);
    const std::string label = fields && !fields->empty() ? fields->front() : "damaged, unfinished or open to others";
    std::error_code error;
    if (clears) std::filesystem::remove(file.path, error);
    if (error) fail(Fault::invalid, "cannot remove '{}': {}", file.path.string(), error.message());
    entries.push_back({{"file", file.path.filename()}, {"bytes", file.bytes}, {"kernel", label}});
    if (!clears) text += fmt::format("{:9}  {}\n", file.bytes, label);
    total += file.bytes;
  }
  text += fmt::format("{}{} {}, {} bytes of at most {}, in '{}'\n", clears ? "removed " : "", entries.size(),
                      entries.size() == 1 ? "entry" : "entries", total, store.limit(), store.folder().string());
  request.json
      ? print_json({{"folder", store.folder()}, {"bytes", total}, {"limit", store.limit()}, {"entries", entries}})
      : fmt::print("{}", text);
  return 0;
}

}  // namespace cj::cli
