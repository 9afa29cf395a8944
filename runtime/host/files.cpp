#include "runtime/host/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <memory>
#include <random>
#include <system_error>

#include "compiler/support/integers.h"
#include "runtime/host/fork.h"
#include "templates/problem/text.h"

namespace cj {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { (void)std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_to(std::string_view verb, const std::string& path, int cause) {
  fail(cause == ENOMEM ? Fault::out_of_memory : Fault::invalid, "cannot {} '{}': {}", verb, path,
       std::generic_category().message(cause));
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

  void write(std::string_view bytes, Writers writers) {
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
    if (writers == Writers::owner)
      fs::permissions(written, fs::perms::group_write | fs::perms::others_write, fs::perm_options::remove, ignored);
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

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string read_file(const std::string& path, FileLimits limits) {
  return read_file(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)), path, limits);
}

std::string read_file(const Descriptor& file, const std::string& path, FileLimits limits) {
  struct stat status{};
  if (file < 0 || fstat(file, &status) != 0) fail_to("read", path, errno);
  constexpr size_t piece = 1 << 16;
  std::string bytes;
  bytes.reserve(std::cmp_greater(status.st_size, limits.bytes) ? 0 : status.st_size + piece);
  for (size_t line_start = 0;;) {
    if (std::max<size_t>(bytes.size(), status.st_size) > limits.bytes)
      fail(Fault::unsupported, "'{}' is longer than the limit of {} bytes", path, limits.bytes);
    const size_t start = bytes.size();
    bytes.resize(start + piece);
    const ssize_t count = read(file, &bytes[start], piece);
    if (count < 0 && errno != EINTR) fail_to("read", path, errno);
    bytes.resize(start + std::max<ssize_t>(count, 0));
    if (count == 0) return bytes;

    const std::string_view fresh = std::string_view(bytes).substr(start);
    if (start + std::min(fresh.find_first_of("\r\n"), fresh.size()) - line_start > limits.line_bytes)
      fail(Fault::unsupported, "'{}' has a line longer than the limit of {} bytes", path, limits.line_bytes);
    if (const size_t end = fresh.find_last_of("\r\n"); end != std::string_view::npos) line_start = start + end + 1;
  }
}

std::vector<std::string_view> lines_of(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::vector<std::string_view> lines = split(text, text.find('\n') == std::string_view::npos ? '\r' : '\n');
  for (std::string_view& line : lines) {
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());  // files may have been joined
    if (line.ends_with('\r')) line.remove_suffix(1);
  }
  return lines;
}

void write_files(const std::vector<FileContents>& files) {
  std::deque<Successor> successors;
  for (const auto& [path, bytes, writers] : files) successors.emplace_back(path).write(bytes, writers);
  for (Successor& successor : successors) successor.publish();
}

void append_lines(const std::string& path, const std::vector<std::string>& lines, Durability durability, Links links) {
  const ForkDelay delay;  // a child would keep the lock
  const Descriptor file(
      open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | (links == Links::refuse ? O_NOFOLLOW : 0), 0666));
  if (file < 0) fail_to("write", path, errno);
  if (lines.empty()) return;
  // Where a file system has no locks, the single write below has to do.
  while (flock(file, LOCK_EX) != 0 && errno == EINTR) {
  }
  char last = '\n';
  if (const off_t size = lseek(file, 0, SEEK_END); size > 0 && pread(file, &last, 1, size - 1) < 0)
    fail_to("read", path, errno);
  std::string text = last == '\n' ? "" : "\n";
  for (const std::string& line : lines) text += line + '\n';
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = write(file, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) fail_to("write", path, errno);
    rest.remove_prefix(std::max<ssize_t>(written, 0));
  }
  if (durability == Durability::on_disk && fdatasync(file) != 0 && errno != EINVAL) fail_to("write", path, errno);
}

}  // namespace cj
