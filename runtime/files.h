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

std::string read_file(const std::string& path);
/// Without a byte-order mark, and without their ends, of whichever system.
std::vector<std::string_view> lines_of(std::string_view text);

struct FileContents {
  std::string path;
  std::string_view bytes;
};
/// Regular files are replaced only once all their successors are complete.
void write_files(const std::vector<FileContents>& files);
inline void write_file(const std::string& path, std::string_view bytes) { write_files({{path, bytes}}); }

enum class Durability { cached, on_disk };
/// Makes the file if it is missing. Writers take turns, and a line that an earlier one left unfinished stays apart.
void append_lines(const std::string& path, const std::vector<std::string>& lines, Durability durability);

}  // namespace cj
