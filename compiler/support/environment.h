#pragma once

#include <cstdlib>
#include <string>

namespace cj {

/// Empty if it is not set, or if the program is privileged: that must not load what its user names.
inline std::string environment(const char* variable) {
  const char* value = secure_getenv(variable);
  return value ? value : "";
}

}  // namespace cj
