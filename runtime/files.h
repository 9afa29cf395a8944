#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cj {

std::string read_file(const std::string& path);

struct FileContents {
  std::string path;
  std::string_view bytes;
};
/// Regular files are replaced only once all their successors are complete.
void write_files(const std::vector<FileContents>& files);
inline void write_file(const std::string& path, std::string_view bytes) { write_files({{path, bytes}}); }

}  // namespace cj
