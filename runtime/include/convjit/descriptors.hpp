// Problems and options as structs, for designated initializers. docs/problems.md gives their meaning.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace convjit {

enum class Type { f32, f64 };
enum class Layout { nchw, nhwc, chwn, nchw8c, nchw16c };
enum class FilterLayout { oihw, ohwi, hwio, ihwo };
enum class Padding { valid, same, same_lower, causal };
enum class Rounding { floor, ceil, strict };
enum class Activation { none, relu, relu6, leaky_relu, sigmoid, tanh, silu, hardswish, gelu };
enum class Math { fast, strict, tf32 };
enum class Backend { automatic, x86, interpreter };
enum class Isa { best, avx2, avx512 };

/// One number for all spatial axes, or one for each.
struct PerAxis {
  PerAxis(std::int64_t all) : numbers{all} {}
  PerAxis(std::initializer_list<std::int64_t> each) : numbers(each) {}
  PerAxis(std::vector<std::int64_t> each) : numbers(std::move(each)) {}
  std::vector<std::int64_t> numbers;
};

/// Padding that differs between the beginning and the end of an axis.
struct Sides {
  PerAxis begin = 0, end = 0;
};

/// A view: one stride for each logical dimension, in elements.
struct Strides {
  std::vector<std::int64_t> elements;
};

struct Conv {
  std::vector<std::int64_t> input{};  // N, C and one to three spatial extents
  std::int64_t filters = 0;
  PerAxis kernel = 0;
  PerAxis stride = 1;
  PerAxis dilation = 1;
  std::variant<PerAxis, Sides, Padding> pad = Padding::valid;
  Rounding round = Rounding::floor;
  std::int64_t groups = 1;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  bool bias = false;
  bool residual = false;
  Activation act = Activation::none;
  std::optional<double> slope{};
  double accumulate = 0;
  Math math = Math::fast;
  bool constant_filter = false;
  std::variant<FilterLayout, Strides> w_layout = FilterLayout::oihw;
  // These override `layout`.
  std::variant<std::monostate, Layout, Strides> x_layout{}, y_layout{}, residual_layout{};
};

struct Options {
  Backend backend = Backend::automatic;
  Isa isa = Isa::best;
  std::optional<std::int64_t> threads{};
  std::string schedule{};
};

namespace detail {

/// A value outside its enumeration becomes a number, which the library rejects by name.
template <class Enum>
std::string word(Enum value, std::initializer_list<const char*> words) {
  const auto position = static_cast<std::size_t>(value);
  return position < words.size() ? words.begin()[position] : std::to_string(static_cast<int>(value));
}

inline std::string spell(double number) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}
inline std::string spell(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text += (text.empty() ? "" : "x") + std::to_string(number);
  return text;
}
inline std::string spell(const PerAxis& axes) { return spell(axes.numbers); }
inline std::string spell(Layout layout) { return word(layout, {"nchw", "nhwc", "chwn", "nchw8c", "nchw16c"}); }
inline std::string spell(FilterLayout layout) { return word(layout, {"oihw", "ohwi", "hwio", "ihwo"}); }
inline std::string spell(Padding padding) { return word(padding, {"valid", "same", "same_lower", "causal"}); }
inline std::string spell(const Sides& sides) {
  const auto side = [](const PerAxis& axes, std::size_t axis) {
    const std::size_t position = axes.numbers.size() == 1 ? 0 : axis;
    return position < axes.numbers.size() ? std::to_string(axes.numbers[position]) : "";
  };
  std::string text;
  for (std::size_t axis = 0; axis < sides.begin.numbers.size() || axis < sides.end.numbers.size(); ++axis) {
    text += (axis == 0 ? "" : "x") + side(sides.begin, axis) + ":" + side(sides.end, axis);
  }
  return text;
}

inline std::string placement(const std::string&, std::monostate) { return ""; }
inline std::string placement(const std::string& argument, const Strides& view) {
  return " " + argument + ".strides=" + spell(view.elements);
}
template <class Named>
std::string placement(const std::string& argument, Named layout) {
  return " " + argument + ".layout=" + spell(layout);
}
template <class... Choices>
std::string placement(const std::string& argument, const std::variant<Choices...>& layout) {
  return std::visit([&](const auto& chosen) { return placement(argument, chosen); }, layout);
}

}  // namespace detail

inline std::string to_string(const Conv& conv) {
  using namespace detail;
  return "conv input=" + spell(conv.input) + " filters=" + std::to_string(conv.filters) +
         " kernel=" + spell(conv.kernel) + " stride=" + spell(conv.stride) + " dilation=" + spell(conv.dilation) +
         " pad=" + std::visit([](const auto& pad) { return spell(pad); }, conv.pad) +
         " round=" + word(conv.round, {"floor", "ceil", "strict"}) + " groups=" + std::to_string(conv.groups) +
         " type=" + word(conv.type, {"f32", "f64"}) + " layout=" + spell(conv.layout) + (conv.bias ? " bias=1" : "") +
         (conv.residual ? " residual=1" : "") + " act=" +
         word(conv.act, {"none", "relu", "relu6", "leaky_relu", "sigmoid", "tanh", "silu", "hardswish", "gelu"}) +
         (conv.slope ? " slope=" + spell(*conv.slope) : "") + " accumulate=" + spell(conv.accumulate) +
         " math=" + word(conv.math, {"fast", "strict", "tf32"}) + (conv.constant_filter ? " w.constant=1" : "") +
         placement("w", conv.w_layout) + placement("x", conv.x_layout) + placement("y", conv.y_layout) +
         placement("residual", conv.residual_layout);
}

inline std::string to_string(const Options& options) {
  using detail::word;
  return "backend=" + word(options.backend, {"auto", "x86", "interpreter"}) +
         (options.isa == Isa::best ? "" : " isa=" + word(options.isa, {"", "avx2", "avx512"})) +
         (options.threads ? " threads=" + std::to_string(*options.threads) : "") +
         (options.schedule.empty() ? "" : " schedule=" + options.schedule);
}

}  // namespace convjit
