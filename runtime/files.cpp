#include "runtime/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <memory>
#include <random>
#include <system_error>

#include "templates/fields.h"

namespace cj {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { (void)std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_to(std::string_view verb, const std::string& path, int cause) {
  fail(Fault::invalid, "cannot {} '{}': {}", verb, path, std::generic_category().message(cause));
}

/// A file's next contents, which lie beside it until they are complete. What is not a regular file is written in place.
class Successor {
 public:
  explicit Successor(std::string path) : path_(std::move(path)) {}
  ~Successor() {
    if (!part_.empty()) (void)std::remove(part_.c_str());
  }
  Successor(const Successor&) = delete;
  Successor& operator=(const Successor&) = delete;

  void write(std::string_view bytes) {
    std::error_code ignored;
    const fs::file_status status = fs::status(path_, ignored);
    const fs::path resolved = fs::canonical(path_, ignored);
    target_ = resolved.empty() ? path_ : resolved.string();
    const bool in_place = fs::exists(status) && !fs::is_regular_file(status);
    const std::string written = in_place ? path_ : fmt::format("{}.{:08x}.part", target_, std::random_device()());
    const File file(std::fopen(written.c_str(), in_place ? "wbe" : "wbxe"));
    if (!file) fail_to("write", path_, errno);
    if (!in_place) part_ = written;
    if (fs::is_regular_file(status)) fs::permissions(written, status.permissions(), ignored);
    if (std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() || std::fflush(file.get()) != 0)
      fail_to("write", path_, errno);
  }

  void publish() {
    if (!part_.empty() && std::rename(part_.c_str(), target_.c_str()) != 0) fail_to("write", path_, errno);
    part_.clear();
  }

 private:
  std::string path_, target_, part_;
};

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

void write_files(const std::vector<FileContents>& files) {
  std::deque<Successor> successors;
  for (const auto& [path, bytes] : files) successors.emplace_back(path).write(bytes);
  for (Successor& successor : successors) successor.publish();
}

}  // namespace cj
