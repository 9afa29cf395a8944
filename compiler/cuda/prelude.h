// What generated source uses in place of headers.
#pragma once

#include <string>

namespace cj::cuda {

struct Needs {
  bool halves = false, copies = false, matrices = false;
};

std::string prelude(const Needs& needs);

}  // namespace cj::cuda
