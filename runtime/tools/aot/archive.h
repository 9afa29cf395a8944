#pragma once

#include <string>
#include <vector>

namespace cj::aot {

struct Member {
  std::string object;
  std::vector<std::string> symbols;  // that it defines
};

/// A static library in the format of GNU ar, with an index, and with no dates or owners.
std::string archive(const std::vector<Member>& members);

}  // namespace cj::aot
