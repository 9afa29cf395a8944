#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cj {

/// Owns a file descriptor, unless it is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor();
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  operator int() const { return number_; }

 private:
  int number_;
};

/// By default those of text.
struct FileLimits {
  size_t bytes = size_t{1} << 30, line_bytes = size_t{1} << 20;

  static FileLimits binary(size_t bytes) { return {bytes, bytes}; }
};
/// Throws as soon as the file is seen to pass a limit.
std::string read_file(const std::string& path, FileLimits limits = {});
/// The same for one that has been opened.
std::string read_file(const Descriptor& file, const std::string& path, FileLimits limits);
/// Without a byte-order mark, and without their ends, of whichever system.
std::vector<std::string_view> lines_of(std::string_view text);

enum class Writers { as_usual, owner };  // who may write to a file
struct FileContents {
  std::string path;
  std::string_view bytes;
  Writers writers = Writers::as_usual;
};
/// Regular files are replaced only once all their successors are complete.
void write_files(const std::vector<FileContents>& files);
inline void write_file(const std::string& path, std::string_view bytes) { write_files({{path, bytes}}); }

enum class Durability { cached, on_disk };
enum class Links { follow, refuse };
/// Makes the file if it is missing. Writers take turns, and a line that an earlier one left unfinished stays apart.
void append_lines(const std::string& path, const std::vector<std::string>& lines, Durability durability,
                  Links links = Links::follow);

}  // namespace cj
