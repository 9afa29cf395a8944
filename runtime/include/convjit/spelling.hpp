// The descriptors as the text that the C API takes.
#pragma once

#include <array>
#include <charconv>
#include <convjit/descriptors.hpp>

namespace convjit {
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
inline std::string spell(int number) { return std::to_string(number); }
inline std::string spell(std::int64_t number) { return std::to_string(number); }
inline std::string spell(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text += (text.empty() ? "" : "x") + std::to_string(number);
  return text;
}
inline std::string spell(const PerAxis& axes) { return spell(axes.numbers); }
inline std::string spell(Type type) { return word(type, {"f32", "f64", "f16", "bf16", "u8", "s8", "s32"}); }
inline std::string spell(Layout layout) { return word(layout, {"nchw", "nhwc", "chwn", "nchw8c", "nchw16c"}); }
inline std::string spell(FilterLayout layout) { return word(layout, {"oihw", "ohwi", "hwio", "ihwo"}); }
inline std::string spell(Padding padding) { return word(padding, {"valid", "same", "same_lower", "causal"}); }
inline std::string spell(Divisor divisor) { return word(divisor, {"valid", "padded", "kernel"}); }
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

template <class... Choices>
std::string spell(const std::variant<Choices...>& choice) {
  return std::visit([](const auto& chosen) { return spell(chosen); }, choice);
}

template <class Given>
std::string field(const std::string& key, const std::optional<Given>& value) {
  return value ? " " + key + "=" + spell(*value) : "";
}
inline std::string field(const std::string& key, const PerAxis& axes) {
  return axes.numbers.empty() ? "" : " " + key + "=" + spell(axes);
}
inline std::string rounding(Rounding round) {
  return round == Rounding::floor ? "" : " round=" + word(round, {"", "ceil", "strict"});
}

inline std::string placement(const std::string&, std::monostate) { return ""; }
inline std::string placement(const std::string& argument, const Strides& view) {
  return " " + argument + ".strides=" + spell(view.elements);
}
inline std::string placement(const std::string& argument, Format) {
  return argument == "y" || argument == "dx" || argument == "dw" ? "" : " " + argument + ".format=csr";
}
template <class Named>
std::string placement(const std::string& argument, Named layout) {
  return " " + argument + ".layout=" + spell(layout);
}
template <class... Choices>
std::string placement(const std::string& argument, const std::variant<Choices...>& layout) {
  return std::visit([&](const auto& chosen) { return placement(argument, chosen); }, layout);
}

/// The keys that every operator has.
template <class Descriptor>
std::string common_keys(const Descriptor& given) {
  const bool writes_dx = given.pass == Pass::backward || given.pass == Pass::backward_data;
  return " input=" + spell(given.input) +
         " pass=" + word(given.pass, {"forward", "backward", "backward_data", "backward_filter"}) +
         " type=" + spell(given.type) + " layout=" + spell(given.layout) + " accumulate=" + spell(given.accumulate) +
         placement(writes_dx ? "dx" : "x", given.x_layout) +
         placement(given.pass == Pass::forward ? "y" : "dy", given.y_layout) +
         (given.count_nonzeros && given.pass == Pass::forward ? " count_nonzeros=1" : "");
}

/// For an operator whose backward pass reads x too.
template <class Descriptor>
std::string keys_with_x(const Descriptor& given) {
  return common_keys(given) + (given.pass == Pass::forward ? "" : placement("x", given.x_layout));
}

}  // namespace detail

inline std::string to_string(const Conv& conv) {
  using namespace detail;
  return (conv.transposed ? "conv_transpose" : "conv") + common_keys(conv) +
         " filters=" + std::to_string(conv.filters) + " kernel=" + spell(conv.kernel) +
         " stride=" + spell(conv.stride) + " dilation=" + spell(conv.dilation) +
         (spell(conv.pad) == "valid" ? "" : " pad=" + spell(conv.pad)) + rounding(conv.round) +
         (spell(conv.output_pad).find_first_not_of("0x") == std::string::npos
              ? ""
              : " output_pad=" + spell(conv.output_pad)) +
         " groups=" + std::to_string(conv.groups) + (conv.bias ? " bias=1" : "") +
         (conv.residual ? " residual=1" : "") +
         (conv.act == Activation::none ? ""
                                       : " act=" + word(conv.act, {"", "relu", "relu6", "leaky_relu", "sigmoid", "tanh",
                                                                   "silu", "hardswish", "gelu"})) +
         field("slope", conv.slope) + " math=" + word(conv.math, {"fast", "strict", "tf32"}) +
         (conv.constant_filter ? " w.constant=1" : "") +
         placement(conv.pass == Pass::backward_filter ? "dw" : "w", conv.w_layout) +
         placement("residual", conv.residual_layout) + field("y.type", conv.y_type) + field("x.zero", conv.x_zero) +
         field("y.zero", conv.y_zero) + field("residual.zero", conv.residual_zero) + field("y.scale", conv.y_scale) +
         field("residual.scale", conv.residual_scale) + (conv.prologue.empty() ? "" : " prologue=" + conv.prologue) +
         placement("x1", conv.x1_layout) + placement("x2", conv.x2_layout) + placement("x3", conv.x3_layout) +
         placement("x4", conv.x4_layout);
}

inline std::string to_string(const Pool& pool) {
  using namespace detail;
  const bool reads_both = pool.pass != Pass::forward && pool.kind != Pooling::average && pool.indices == Indices::none;
  return word(pool.kind, {"maxpool", "avgpool", "lppool"}) + common_keys(pool) + field("kernel", pool.kernel) +
         field("stride", pool.stride) + field("dilation", pool.dilation) + field("pad", pool.pad) +
         rounding(pool.round) + field("output", pool.output) +
         (pool.indices == Indices::none ? "" : " indices=" + word(pool.indices, {"", "flat", "compact"})) +
         field("divisor", pool.divisor) + field("p", pool.p) + field("eps", pool.eps) + field("x.zero", pool.x_zero) +
         (reads_both ? placement("x", pool.x_layout) : "");
}

inline std::string to_string(const Reorder& reorder) { return "reorder" + detail::common_keys(reorder); }

inline std::string to_string(const Pad& pad) {
  return "pad" + detail::common_keys(pad) + " pad=" + detail::spell(pad.pad) + detail::field("x.zero", pad.x_zero);
}

inline std::string to_string(const Lrn& lrn) {
  using namespace detail;
  return "lrn" + keys_with_x(lrn) + " size=" + std::to_string(lrn.size) + field("alpha", lrn.alpha) +
         field("beta", lrn.beta) + field("k", lrn.k);
}

inline std::string to_string(const Prelu& prelu) {
  return "prelu" + detail::keys_with_x(prelu) + detail::field("slopes", prelu.slopes);
}

inline std::string to_string(const L2Norm& norm) {
  return "l2norm" + detail::keys_with_x(norm) + detail::field("axes", norm.axes) + detail::field("eps", norm.eps);
}

inline std::string to_string(const Dropout& dropout) {
  return "dropout" + detail::common_keys(dropout) + detail::field("mask", dropout.mask) +
         (dropout.rescale ? "" : " rescale=0");
}

inline std::string to_string(const Options& options) {
  using detail::word;
  std::string extensions;
  for (const Extension one : options.extensions) extensions += "+" + word(one, {"vnni", "bf16", "dotprod", "amx"});
  return "backend=" + word(options.backend, {"auto", "x86", "interpreter", "cuda", "llvm"}) +
         (options.isa == Isa::best && extensions.empty()
              ? ""
              : " isa=" +
                    word(options.isa, {"best", "avx2", "avx512", "sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90",
                                       "sm_100", "sm_103", "sm_120", "x86-64", "aarch64", "sm_90a"}) +
                    extensions) +
         (options.cpu.empty() ? "" : " cpu=" + options.cpu) +
         (options.threads ? " threads=" + std::to_string(*options.threads) : "") +
         (options.device ? " device=" + std::to_string(*options.device) : "") +
         (!options.fallback   ? ""
          : *options.fallback ? " fallback=1"
                              : " fallback=0") +
         (options.schedule.empty() ? "" : " schedule=" + options.schedule);
}

}  // namespace convjit
