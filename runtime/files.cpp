#include "runtime/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>
#include <system_error>

#include "templates/fields.h"

namespace cj {
namespace {

struct Close {
  void operator()(std::FILE* file) const { (void)std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_to(std::string_view verb, const std::string& path, int cause) {
  fail(Fault::invalid, "cannot {} '{}': {}", verb, path, std::generic_category().message(cause));
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_to("read", path, errno);
  std::string bytes;
  std::array<char, 1 << 16> piece{};
  while (std::feof(file.get()) == 0) {
    bytes.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    if (std::ferror(file.get()) != 0) fail_to("read", path, errno);
  }
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  const fs::path resolved = fs::canonical(path, ignored);
  const std::string target = resolved.empty() ? path : resolved.string();
  const bool in_place = fs::exists(status) && !fs::is_regular_file(status);
  const std::string written = in_place ? path : fmt::format("{}.{:08x}.part", target, std::random_device()());
  const File file(std::fopen(written.c_str(), in_place ? "wbe" : "wbxe"));
  if (!file) fail_to("write", path, errno);
  if (fs::is_regular_file(status)) fs::permissions(written, status.permissions(), ignored);
  const bool is_complete =
      std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() && std::fflush(file.get()) == 0;
  if (is_complete && (in_place || std::rename(written.c_str(), target.c_str()) == 0)) return;
  const int cause = errno;
  if (!in_place) fs::remove(written, ignored);
  fail_to("write", path, cause);
}

}  // namespace cj
