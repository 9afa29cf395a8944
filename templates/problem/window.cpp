#include "templates/problem/window.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "templates/problem/limits.h"

namespace cj {
namespace {

enum class Rounding { floor, ceil, strict };
constexpr std::array<std::string_view, 3> roundings{"floor", "ceil", "strict"};
enum class PadWord { valid, same, same_lower, causal };
constexpr std::array<std::string_view, 4> pad_words{"valid", "same", "same_lower", "causal"};

Padding padding_of(const Field& field, const Axis& axis, int64_t extent, int number, int axes) {
  if (!field.is_word()) return numeric_padding(field, number, axes);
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

bool is_pooling(WindowUse use) { return use == WindowUse::pooling || use == WindowUse::padded_average; }

/// `axis.input` is still the problem's input, which becomes the output.
Axis transposed_axis(const Fields& fields, Axis axis, const Padding& padding, int number, int axes) {
  const std::optional<Field> field = fields.find("output_pad");
  const int64_t extra = field ? field->integer_in(entry_for(*field, number, axes), 0) : 0;
  if (field && extra >= std::max(axis.stride, axis.dilation))
    field->reject("must be less than the stride or the dilation");
  axis.output = axis.input;
  const int64_t unpadded =
      checked_add(checked_add(checked_multiply(axis.output - 1, axis.stride), axis.reach(1)), extra);
  axis.input = unpadded - checked_add(padding.begin, padding.end);
  if (axis.input < 1)
    fields.require("pad").reject(
        fmt::format("leaves none of the {} outputs along spatial axis {}", unpadded, number + 1));
  if (axis.kernel == 1) axis.dilation = 1;
  return axis;
}

Axis parse_axis(const Fields& fields, int64_t input, int number, int axes, WindowUse use) {
  const auto positive = [&](const std::optional<Field>& field) {
    return field ? field->integer_in(entry_for(*field, number, axes), 1) : 1;
  };
  const Field kernel = fields.require("kernel");
  Axis axis{.input = input,
            .kernel = positive(kernel),
            .stride = positive(fields.find("stride") || !is_pooling(use) ? fields.find("stride") : kernel),
            .dilation = positive(fields.find("dilation"))};
  const int64_t extent = checked_add(checked_multiply(axis.dilation, axis.kernel - 1), 1);
  const std::optional<Field> pad = fields.find("pad");
  if (use == WindowUse::transposed && pad && pad->is_word()) pad->reject("must be numeric for conv_transpose");
  const Padding padding = pad ? padding_of(*pad, axis, extent, number, axes) : Padding{};
  axis.pad = padding.begin;
  if (use == WindowUse::transposed) return transposed_axis(fields, axis, padding, number, axes);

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
  if (use == WindowUse::padded_average) axis.overhang = std::max<int64_t>(axis.reach(axis.output) - padded, 0);
  if (axis.kernel == 1) axis.dilation = 1;
  return axis;
}

/// The keys that give an axis, as they are spelt.
struct Spelling {
  int64_t dilation, end, output_pad = 0;
};

Spelling spelling_of(const Axis& axis, WindowUse use, bool rounds_up) {
  const int64_t needed = axis.reach(axis.output) - axis.input - axis.pad;
  if (rounds_up) return {axis.dilation, std::max<int64_t>(needed - axis.overhang, 0)};
  const int64_t end = axis.end_pad();
  if (use != WindowUse::transposed) return {axis.dilation, end};
  // With one tap, the dilation has no effect but to admit more output padding.
  const int64_t extra = end - needed;
  return {extra < axis.stride || axis.kernel > 1 ? axis.dilation : extra + 1, end, extra};
}

}  // namespace

std::string_view entry_for(const Field& field, int axis, int axes) {
  const std::vector<std::string_view> entries = split(field.value, 'x');
  if (entries.size() == 1) return entries[0];
  if (std::ssize(entries) != axes) {
    field.reject(fmt::format("has {} entries, but the input has {} spatial {}", entries.size(), axes,
                             axes == 1 ? "axis" : "axes"));
  }
  return entries[axis];
}

int64_t Axis::end_pad() const {
  const int64_t needed = reach(output) - input - pad;
  return pad >= needed && pad - stride < needed ? pad : std::max<int64_t>(needed, 0);
}

double Axis::density() const {
  // At each edge, the taps in the padding form a triangle, whose corners may lie past the last tap or the last output.
  const auto step = static_cast<double>(stride), gap = static_cast<double>(dilation), all = static_cast<double>(output);
  const auto triangle = [&](double depth) {
    const double taps = std::clamp(std::ceil(depth / gap), 0.0, static_cast<double>(kernel));
    return taps * (std::ceil(depth / step) + std::ceil((depth - (taps - 1) * gap) / step)) / 2;
  };
  const auto lost = [&](int64_t padding) {
    return triangle(static_cast<double>(padding)) - triangle(static_cast<double>(padding) - all * step);
  };
  if (!is_padded()) return 1;
  const double taps = all * static_cast<double>(kernel);
  return std::max(taps - lost(pad) - lost(reach(output) - input - pad), 1.0) / taps;
}

Window parse_window(const Fields& fields, const Extents& input, int axes, WindowUse use) {
  Window window;
  for (int number = 0; number < axes; ++number) {
    try {
      window[rank - axes + number] = parse_axis(fields, input[rank - axes + number], number, axes, use);
    } catch (const Overflow&) {
      fail(Fault::invalid, "kernel, stride, dilation and pad together overflow 64 bits along spatial axis {}",
           number + 1);
    }
  }
  double taps = 1;
  for (const Axis& axis : window) taps *= static_cast<double>(axis.kernel);
  if (taps > limits::taps) fields.require("kernel").reject("has too many taps: the limit is 2^36", Fault::unsupported);
  return window;
}

std::string spell_axes(std::string_view key, std::string_view omitted, int axes,
                       const std::function<std::string(int)>& entry) {
  std::vector<std::string> entries;
  for (int d = rank - axes; d < rank; ++d) entries.push_back(entry(d));
  if (std::ranges::count(entries, entries[0]) == axes) entries.resize(1);
  return entries.size() == 1 && entries[0] == omitted ? "" : fmt::format(" {}={}", key, fmt::join(entries, "x"));
}

std::string Padding::spelling() const {
  return begin == end ? std::to_string(begin) : fmt::format("{}:{}", begin, end);
}

Padding numeric_padding(const Field& field, int axis, int axes) {
  const std::vector<std::string_view> sides = split(entry_for(field, axis, axes), ':');
  if (sides.size() > 2) field.reject("is malformed: an entry is P or BEGIN:END");
  return {field.integer_in(sides.front(), 0), field.integer_in(sides.back(), 0)};
}

std::string spell_window(const Window& window, int axes, WindowUse use) {
  const bool rounds_up = std::ranges::any_of(window, &Axis::overhang);
  const auto spelt = [&](int d) { return spelling_of(window[d], use, rounds_up); };
  const auto padding = [&](int d) { return Padding{window[d].pad, spelt(d).end}.spelling(); };
  const auto has_default_stride = [&](const Axis& axis) { return axis.stride == (is_pooling(use) ? axis.kernel : 1); };
  std::string text = spell_axes("kernel", "", axes, [&](int d) { return std::to_string(window[d].kernel); });
  if (!std::ranges::all_of(window, has_default_stride))
    text += spell_axes("stride", "", axes, [&](int d) { return std::to_string(window[d].stride); });
  text += spell_axes("dilation", "1", axes, [&](int d) { return std::to_string(spelt(d).dilation); });
  text += spell_axes("pad", "0", axes, padding);
  text += spell_axes("output_pad", "0", axes, [&](int d) { return std::to_string(spelt(d).output_pad); });
  return rounds_up ? text + " round=ceil" : text;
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
