// What a problem may ask for. docs/compatibility.md states these, and a later release may only raise them.
#pragma once

#include <cstdint>

namespace cj::limits {

inline constexpr std::size_t text_bytes = 1 << 16;  // of a problem, or of options
inline constexpr std::int64_t extent = std::int64_t{1} << 40;
inline constexpr std::int64_t taps = std::int64_t{1} << 36;  // of a window, along all its axes

}  // namespace cj::limits
