// What a problem may ask for. docs/compatibility.md states these, and a later release may only raise them.
#pragma once

#include <cstdint>

namespace cj::limits {

inline constexpr std::size_t text_bytes = 1 << 16;  // of a problem, or of options
inline constexpr std::int64_t extent = std::int64_t{1} << 40;
inline constexpr std::int64_t taps = std::int64_t{1} << 36;  // of a window, along all its axes

inline constexpr std::size_t model_file_bytes = std::size_t{1} << 31;  // as in Protocol Buffers; external data is apart
inline constexpr std::size_t model_nodes = 1 << 17, model_name_bytes = 1 << 28, model_rank = 16;
inline constexpr int model_nesting = 32;                               // of branches and loops
inline constexpr std::int64_t model_elements = std::int64_t{1} << 40;  // of one tensor
inline constexpr std::int64_t model_literals = 1 << 26;                // elements that are worked out while compiling

}  // namespace cj::limits
