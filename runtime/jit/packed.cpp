#include "runtime/jit/packed.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>

#include "compiler/ir/builder.h"

namespace cj {

std::uint64_t packed_id_of(const ir::Program& program) {
  std::string packing = CONVJIT_VERSION;
  for (const ir::Buffer& buffer : program.buffers) {
    if (!buffer.format.empty()) packing += fmt::format("; {} {}", ir::name_of(buffer.scalar), buffer.format);
  }
  return packed_id_of(packing);
}

std::uint64_t packed_id_of(std::string_view recipe) { return XXH3_64bits(recipe.data(), recipe.size()); }

bool is_stamped(const ir::Program& program, const Options& options) {
  return options.backend != Backend::cuda &&
         std::ranges::count(program.stages, ir::Phase::prepare, &ir::Stage::phase) > 0;
}

void make_room(std::vector<Argument>& arguments, const ir::Program& program, const Options& options) {
  for (int i = 0; Argument & argument : arguments) {
    const int64_t stamp = argument.role == Role::packed && is_stamped(program, options) ? stamp_bytes : 0;
    const int64_t needed = round_up(checked_add(ir::argument_bytes(program, i++), stamp), cache_line_bytes);
    if (!argument.is_tensor()) argument.shape = {std::max(needed, argument.shape.empty() ? 0 : argument.shape.front())};
  }
}

void write_stamp(void* packed, std::uint64_t id) { std::memcpy(packed, &id, sizeof id); }

void require_stamp(const void* packed, std::uint64_t id) {
  if (std::memcmp(packed, &id, sizeof id) != 0) {
    fail(Fault::invalid,
         "the argument 'packed' was prepared for another schedule or filter shape, or not at all; prepare it with this "
         "kernel");
  }
}

}  // namespace cj
