// What the library writes down when the environment asks for it.
#pragma once

#include <string>

namespace cj {

/// To standard error, under CONVJIT_VERBOSE=1.
void log_if_asked(const std::string& message);

/// To the list that CONVJIT_RECORD names, once in a process. The options become a comment.
void list_if_asked(const std::string& problem, const std::string& options);

}  // namespace cj
