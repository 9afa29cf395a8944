#include "runtime/host/disk_cache.h"

#define XXH_INLINE_ALL
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>

#include "compiler/support/environment.h"
#include "runtime/host/files.h"
#include "runtime/host/log.h"
#include "templates/problem/fields.h"

namespace cj {
namespace {

namespace fs = std::filesystem;

// An entry is this line, a digest of its name and the rest, and then each field after a line with its length.
constexpr std::string_view format_line = "convjit cache 1\n", suffix = ".kernel";
constexpr size_t digest_size = 32;

std::string seal(const fs::path& path, std::string_view body) {
  return std::string(format_line) + digest(path.filename().string().append(body)) + '\n';
}

bool is_ours(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != digest_size) return false;
  name.remove_prefix(digest_size);
  return name == suffix || (name.starts_with(suffix) && name.ends_with(".part"));
}

/// Entries are code, so only the user and root may have had a say in them.
const char* distrust(const struct stat& status) {
  if (status.st_uid != geteuid() && status.st_uid != 0) return "it belongs to another user";
  return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 ? "others can write to it" : nullptr;
}

}  // namespace

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

DiskCache DiskCache::from_environment() {
  const std::string limit = environment("CONVJIT_CACHE_BYTES");
  const fs::path base = environment("XDG_CACHE_HOME"), home = environment("HOME");
  fs::path folder = environment("CONVJIT_CACHE_DIR");
  if (folder.empty() && base.is_absolute()) folder = base / "convjit";
  if (folder.empty() && !home.empty()) folder = home / ".cache" / "convjit";
  return {folder, limit.empty() ? default_limit : Field{"CONVJIT_CACHE_BYTES", limit}.integer(0)};
}

fs::path DiskCache::path_of(std::string_view key) const { return folder_ / digest(key).append(suffix); }

std::optional<DiskCache::Fields> DiskCache::read(const fs::path& path) try {
  // The open file is checked, since the folder may have been replaced since its own check.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file < 0 || fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || distrust(status)) return std::nullopt;
  const std::string bytes = read_file(file, path, FileLimits::binary(FileLimits().bytes));
  std::string_view rest = std::string_view(bytes).substr(format_line.size() + digest_size + 1);
  if (!bytes.starts_with(seal(path, rest))) return std::nullopt;
  Fields fields;
  while (!rest.empty()) {
    size_t size = 0;
    rest = rest.substr(std::from_chars(rest.data(), rest.data() + rest.size(), size).ptr + 1 - rest.data());
    fields.emplace_back(rest.substr(0, size));
    rest = rest.substr(size);
  }
  return fields;
} catch (const std::exception&) {
  return std::nullopt;
}

std::string DiskCache::objection() const {
  struct stat status{};
  const char* cause = stat(folder_.c_str(), &status) == 0 ? distrust(status) : nullptr;
  return cause ? fmt::format("the disk cache in '{}' is not used, since {}", folder_.string(), cause) : "";
}

std::optional<DiskCache::Fields> DiskCache::find(std::string_view key) const {
  if (folder_.empty() || limit_ == 0) return std::nullopt;
  if (const std::string cause = objection(); !cause.empty()) {
    log_if_asked(cause);
    return std::nullopt;
  }
  const fs::path path = path_of(key);
  std::optional<Fields> fields = read(path);
  std::error_code ignored;
  if (fields) fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return fields;
}

void DiskCache::store(std::string_view key, const Fields& fields) const {
  std::string body;
  for (const std::string& field : fields) body += fmt::format("{}\n{}", field.size(), field);
  if (folder_.empty() || body.size() > limit_) return;
  std::error_code ignored;
  fs::create_directories(folder_.parent_path(), ignored);
  mkdir(folder_.c_str(), S_IRWXU);
  if (!objection().empty()) return;
  const fs::path path = path_of(key);
  if (!fs::is_regular_file(fs::symlink_status(path, ignored))) fs::remove(path, ignored);
  try {
    const std::string bytes = seal(path, body) + body;
    write_files({{path, bytes, Writers::owner}});
  } catch (const Error&) {
    return;
  }
  std::uintmax_t total = 0;
  for (const File& file : files()) {
    total += file.bytes;
    if (total > limit_) fs::remove(file.path, ignored);
  }
}

std::vector<DiskCache::File> DiskCache::files() const {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator next(folder_, error); !error && next != fs::directory_iterator(); next.increment(error)) {
    if (!is_ours(next->path().filename().string())) continue;
    std::error_code no_size, no_time;  // another process may have removed it
    const File file{next->path(), next->file_size(no_size), next->last_write_time(no_time)};
    if (!no_size && !no_time) files.push_back(file);
  }
  std::ranges::sort(files, std::greater(), &File::used);
  return files;
}

}  // namespace cj
