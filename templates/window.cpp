#include "templates/window.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

namespace cj {
namespace {

enum class Rounding { floor, ceil, strict };
constexpr std::array<std::string_view, 3> roundings{"floor", "ceil", "strict"};
enum class PadWord { valid, same, same_lower, causal };
constexpr std::array<std::string_view, 4> pad_words{"valid", "same", "same_lower", "causal"};

struct Padding {
  int64_t begin = 0, end = 0;
};

/// The part of a field that applies to one of `axes` axes.
std::string_view entry_for(const Field& field, int axis, int axes) {
  const std::vector<std::string_view> entries = split(field.value, 'x');
  if (entries.size() == 1) return entries[0];
  if (std::ssize(entries) != axes) {
    field.reject(fmt::format("has {} entries, but the input has {} spatial {}", entries.size(), axes,
                             axes == 1 ? "axis" : "axes"));
  }
  return entries[axis];
}

Padding padding_of(const Field& field, const Axis& axis, int64_t extent, int number, int axes) {
  if (field.value.front() < 'A') {
    const std::vector<std::string_view> sides = split(entry_for(field, number, axes), ':');
    if (sides.size() > 2) field.reject("is malformed: an entry is P or BEGIN:END");
    return {field.integer_in(sides.front(), 0), field.integer_in(sides.back(), 0)};
  }
  const int64_t last_start = (ceil_divide(axis.input, axis.stride) - 1) * axis.stride;
  const int64_t total = std::max<int64_t>(0, extent - (axis.input - last_start));
  switch (static_cast<PadWord>(field.choice(pad_words))) {
    case PadWord::same: return {total / 2, total - total / 2};
    case PadWord::same_lower: return {total - total / 2, total / 2};
    case PadWord::causal: return {extent - 1, 0};
    case PadWord::valid: break;
  }
  return {};
}

Axis parse_axis(const Fields& fields, int64_t input, int number, int axes) {
  const auto positive = [&](const std::optional<Field>& field) {
    return field ? field->integer_in(entry_for(*field, number, axes), 1) : 1;
  };
  const Field kernel = fields.require("kernel");
  Axis axis{.input = input,
            .kernel = positive(kernel),
            .stride = positive(fields.find("stride")),
            .dilation = positive(fields.find("dilation"))};
  const int64_t extent = checked_add(checked_multiply(axis.dilation, axis.kernel - 1), 1);
  const std::optional<Field> pad = fields.find("pad");
  const Padding padding = pad ? padding_of(*pad, axis, extent, number, axes) : Padding{};
  axis.pad = padding.begin;

  const int64_t padded = checked_add(checked_add(input, padding.begin), padding.end);
  const int64_t room = padded - extent;
  const auto rounding = fields.choice<Rounding>("round", roundings);
  axis.output = floor_divide(room, axis.stride) + 1;
  const bool has_remainder = room % axis.stride != 0;
  if (rounding == Rounding::ceil && has_remainder && checked_multiply(axis.output, axis.stride) < input + axis.pad) {
    ++axis.output;
  }
  if (axis.output < 1) {
    kernel.reject(fmt::format("spans {} elements of spatial axis {}, but the padded input has only {}", extent,
                              number + 1, padded));
  }
  if (rounding == Rounding::strict && has_remainder) {
    fail(Fault::invalid,
         "round=strict, but stride {} does not divide the {} positions that the window moves along spatial axis {}",
         axis.stride, room, number + 1);
  }
  checked_add(checked_multiply(axis.output - 1, axis.stride), extent);  // so that `reach` cannot overflow
  if (axis.kernel == 1) axis.dilation = 1;
  return axis;
}

std::string spell_padding(const Axis& axis) {
  return axis.end_pad() == axis.pad ? std::to_string(axis.pad) : fmt::format("{}:{}", axis.pad, axis.end_pad());
}

}  // namespace

int64_t Axis::end_pad() const {
  const int64_t needed = reach(output) - input - pad;
  return pad >= needed && pad - stride < needed ? pad : std::max<int64_t>(needed, 0);
}

double Axis::density() const {
  // At each edge, the taps in the padding form a triangle.
  const auto lost = [&](int64_t padding) {
    const auto depth = static_cast<double>(std::max<int64_t>(padding, 0));
    return std::ceil(depth / static_cast<double>(dilation)) * (std::ceil(depth / static_cast<double>(stride)) + 1) / 2;
  };
  const double taps = static_cast<double>(output) * static_cast<double>(kernel);
  return std::max(1 - (lost(pad) + lost(reach(output) - input - pad)) / taps, 1.0 / 3);
}

Window parse_window(const Fields& fields, const Extents& input, int axes) {
  Window window;
  for (int number = 0; number < axes; ++number) {
    try {
      window[rank - axes + number] = parse_axis(fields, input[rank - axes + number], number, axes);
    } catch (const Overflow&) {
      fail(Fault::invalid, "kernel, stride, dilation and pad together overflow 64 bits along spatial axis {}",
           number + 1);
    }
  }
  return window;
}

std::string spell_window(const Window& window, int axes) {
  const auto spell = [&](std::string_view key, std::string_view omitted, const auto& spell_axis) -> std::string {
    std::vector<std::string> entries;
    for (int d = rank - axes; d < rank; ++d) entries.push_back(fmt::to_string(std::invoke(spell_axis, window[d])));
    if (std::ranges::count(entries, entries[0]) == axes) entries.resize(1);
    return entries.size() == 1 && entries[0] == omitted ? "" : fmt::format(" {}={}", key, fmt::join(entries, "x"));
  };
  return spell("kernel", "", &Axis::kernel) + spell("stride", "1", &Axis::stride) +
         spell("dilation", "1", &Axis::dilation) + spell("pad", "0", spell_padding);
}

std::vector<SharedInput> shared_inputs(const Axis& axis, int64_t outputs, int64_t taps) {
  std::map<int64_t, std::vector<SharedInput::Use>> uses;
  for (int64_t output = 0; output < outputs; ++output) {
    for (int64_t tap = 0; tap < taps; ++tap) uses[output * axis.stride + tap * axis.dilation].push_back({output, tap});
  }
  std::vector<SharedInput> inputs;
  inputs.reserve(uses.size());
  for (auto& [offset, readers] : uses) inputs.push_back({offset, std::move(readers)});
  return inputs;
}

}  // namespace cj
