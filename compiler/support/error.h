#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace cj {

enum class Fault {
  invalid,      // the caller asked for something meaningless
  unsupported,  // meaningful, but beyond this build or this machine
  out_of_memory,
  device,    // a GPU or its driver failed
  internal,  // a bug of ours
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Arguments>
[[noreturn]] void fail(Fault fault, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Error(fault, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace cj
