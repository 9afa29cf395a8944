#include "runtime/jit/checks.h"

#include <algorithm>
#include <cmath>

#include "runtime/memory/watch.h"

namespace cj {
namespace {

void check_pointer(const Argument& argument, const void* pointer) {
  if (!pointer) fail(Fault::invalid, "the argument '{}' is null", argument.name);
  if (const int alignment = argument.alignment(); reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0)
    fail(Fault::invalid, "the argument '{}' is not aligned to {} bytes", argument.name, alignment);
}

/// Whether each is above the one before. Whole blocks have no branches, so that the compiler vectorises them.
bool ascends(std::span<const std::int32_t> columns) {
  constexpr size_t block = 64;
  std::int32_t faults = 0;
  for (; columns.size() > block; columns = columns.subspan(block)) {
    for (size_t i = 0; i < block; ++i) faults |= columns[i] >= columns[i + 1] ? -1 : 0;
  }
  return faults == 0 && std::ranges::adjacent_find(columns, std::greater_equal()) == columns.end();
}

/// `parts` and `pointers` are those of the offsets, the columns and the values.
void check_pattern(const Argument* parts, void* const* pointers) {
  const int64_t rows = parts[0].shape.front() - 1, width = rows == 0 ? 0 : parts[2].layout.span() / rows;
  const auto* const offsets = static_cast<const int64_t*>(pointers[0]);
  if (offsets[0] != 0) fail(Fault::invalid, "{}: row 0 starts at {}, and not at 0", parts[0].name, offsets[0]);
  // All offsets first, since only the last says how many entries there are.
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t begin = offsets[row], end = offsets[row + 1];
    if (end < begin) fail(Fault::invalid, "{}: they decrease in row {}, from {} to {}", parts[0].name, row, begin, end);
    if (end - begin > width)
      fail(Fault::invalid, "{}: row {} has {} entries, but only {} columns", parts[0].name, row, end - begin, width);
  }

  const auto* const columns = static_cast<const std::int32_t*>(pointers[1]);
  for (int64_t row = 0; row < rows; ++row) {
    const std::span own(columns + offsets[row], columns + offsets[row + 1]);
    if (own.empty() || (own.front() >= 0 && own.back() < width && ascends(own))) continue;
    for (int64_t previous = -1; const int64_t column : own) {
      const std::string fault = column < 0 || column >= width ? fmt::format("is outside 0 to {}", width - 1)
                                : column == previous          ? "is repeated"
                                : column < previous           ? fmt::format("follows {}; sort each row", previous)
                                                              : "";
      if (!fault.empty()) fail(Fault::invalid, "{}: in row {}, column {} {}", parts[1].name, row, column, fault);
      previous = column;
    }
  }
}

/// Those of a sparse tensor's columns and values follow from its offsets, which have been checked to be there.
size_t bytes_in_call(const std::vector<Argument>& arguments, void* const* pointers, size_t number) {
  const Argument& argument = arguments[number];
  if (argument.content <= Content::offsets) return argument.bytes();
  const size_t offsets = number - (argument.content == Content::columns ? 1 : 2);
  const int64_t entries = static_cast<const int64_t*>(pointers[offsets])[arguments[offsets].shape.front() - 1];
  return entries < 0 || entries > argument.layout.span() ? 0 : entries * ir::bytes_of(argument.scalar);
}

}  // namespace

void check_pointers(const std::vector<Argument>& arguments, ir::Phase phase, void* const* pointers, int device) {
  const auto used_bytes = [&](size_t i) {
    return arguments[i].serves(phase) ? bytes_in_call(arguments, pointers, i) : 0;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    const size_t bytes = used_bytes(i);
    if (bytes == 0 || (argument.role == Role::scratch && !pointers[i])) continue;
    check_pointer(argument, pointers[i]);
    if (watch::is_active()) watch::check(fmt::format("the argument '{}'", argument.name), pointers[i], bytes, device);
    // Views may interleave, so only an equal start proves an overlap.
    for (size_t earlier = 0; earlier < i && argument.role > Role::constant; ++earlier) {
      const Argument& other = arguments[earlier];
      if (pointers[earlier] != pointers[i] || used_bytes(earlier) == 0) continue;
      if (other.may_be_result && argument.role == Role::output && other.layout == argument.layout) continue;
      fail(Fault::invalid, "the arguments '{}' and '{}' overlap", other.name, argument.name);
    }
  }
}

void check_contents(const std::vector<Argument>& arguments, ir::Phase phase, void* const* pointers) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (argument.content == Content::numbers || !argument.serves(phase)) continue;
    if (argument.content == Content::offsets) check_pattern(&argument, pointers + i);
    if (argument.content != Content::probability) continue;
    if (const float number = *static_cast<const float*>(pointers[i]); std::isnan(number) || number < 0 || number > 1)
      fail(Fault::invalid, "the argument '{}' is {}, but a probability is from 0 to 1", argument.name, number);
  }
}

}  // namespace cj
