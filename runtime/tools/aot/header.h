#pragma once

#include "runtime/tools/aot/unit.h"

namespace cj::aot {

/// The names that the header has whatever its problems, and those that one name of a unit adds.
std::vector<std::string> common_identifiers(const std::string& library);
std::vector<std::string> identifiers_of(const Unit& unit, const std::string& name);

inline std::string target_query_name(const std::string& library) { return library + "_target"; }

/// For C and C++.
std::string header(const std::string& library, const std::vector<Unit>& units);

}  // namespace cj::aot
