#pragma once

#include <convjit/convjit.hpp>

#include "tests/support.h"

namespace cj::test {

/// Matches a function that fails through the C++ API.
inline auto throws(const std::string& text, cj_status status = CJ_INVALID) {
  return ::testing::Throws<convjit::Error>(
      ::testing::AllOf(::testing::Property(&convjit::Error::status, status),
                       ::testing::Property(&convjit::Error::what, HasSubstr(text))));
}

}  // namespace cj::test
