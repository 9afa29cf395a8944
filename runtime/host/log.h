// What the library writes down when the environment asks for it.
#pragma once

#include <span>
#include <string>

namespace cj {

/// To standard error, under CONVJIT_VERBOSE=1.
void log_if_asked(const std::string& message);

/// To the list that CONVJIT_RECORD names, once in a process. The options become a comment.
void list_if_asked(const std::string& problem, const std::string& options);

/// Names generated code for `perf`, under CONVJIT_PERF_MAP=1.
void map_if_asked(std::span<const std::byte> code, std::string_view stage, const std::string& problem);

}  // namespace cj
