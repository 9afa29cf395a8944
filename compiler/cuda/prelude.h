// What generated source uses in place of headers.
#pragma once

#include <map>
#include <string>

namespace cj::cuda {

struct Needs {
  bool halves = false, copies = false, matrices = false;
  std::map<std::string, std::string> of_hopper;  // the definitions of functions, by name
};

std::string prelude(const Needs& needs);

}  // namespace cj::cuda
