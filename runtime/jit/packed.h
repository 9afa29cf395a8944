// On a CPU, `packed` starts with a line that holds the id of its arrangement, so that another can be refused.
// The stages see only what follows.
#pragma once

#include "runtime/options/options.h"
#include "templates/problem/argument.h"

namespace cj {

inline constexpr int stamp_bytes = cache_line_bytes;

/// The same for programs that arrange a filter alike.
std::uint64_t packed_id_of(const ir::Program& program);
std::uint64_t packed_id_of(std::string_view recipe);
bool is_stamped(const ir::Program& program, const Options& options);

/// Grows `packed` and `scratch` to what the program needs.
void make_room(std::vector<Argument>& arguments, const ir::Program& program, const Options& options);

void write_stamp(void* packed, std::uint64_t id);
/// Throws if it has another.
void require_stamp(const void* packed, std::uint64_t id);

}  // namespace cj
