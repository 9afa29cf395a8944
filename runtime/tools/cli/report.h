#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "templates/problem/text.h"

namespace cj::cli {

using Json = nlohmann::ordered_json;

/// Bytes in names that are not UTF-8 become the replacement character.
inline void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

inline void print_note(const std::string& note) {
  for (const std::string_view line : split(note, '\n')) {
    if (!line.empty()) fmt::print(stderr, "convjit: {}\n", line);
  }
}

}  // namespace cj::cli
