// How the C++ API passes text to the C API, and reports its failures.
#pragma once

#include <convjit/convjit.h>

#include <concepts>
#include <convjit/spelling.hpp>
#include <stdexcept>
#include <string_view>

namespace convjit {

class Error : public std::runtime_error {
 public:
  Error(cj_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  cj_status status() const { return status_; }

 private:
  cj_status status_;
};

namespace detail {
inline void check(cj_status status) {
  if (status != CJ_SUCCESS) throw Error(status, cj_last_error());
}

/// The text of a problem, of options or of a path, as the C API takes it.
template <class Given>
std::string text_of(const Given& given) {
  if constexpr (std::is_pointer_v<Given>) {
    if (!given) throw Error(CJ_INVALID, "the text is null");
  }
  std::string text;
  if constexpr (std::convertible_to<Given, std::string_view>) {
    text = std::string_view(given);
  } else {
    text = to_string(given);
  }
  if (text.find('\0') != std::string::npos) throw Error(CJ_INVALID, "the text holds a null character");
  return text;
}
}  // namespace detail

}  // namespace convjit
