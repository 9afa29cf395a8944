#pragma once

#include <string>
#include <string_view>

namespace cj {

std::string read_file(const std::string& path);
/// A regular file is replaced only once its successor is complete.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace cj
