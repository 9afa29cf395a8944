#include "runtime/tools/import/primitive.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/tools/import/shape.h"
#include "templates/operator/problem.h"
#include "templates/operators.h"

namespace cj::importing {
namespace {

using Kind = Primitive::Kind;
using Pass = Primitive::Pass;

struct Translation {
  std::string_view ours, theirs;  // the latter are words
};

std::string_view translated(std::string_view word, std::span<const Translation> table) {
  const auto found = std::ranges::find_if(
      table, [&](const Translation& row) { return std::ranges::count(split_words(row.theirs), word) > 0; });
  return found == table.end() ? "" : found->ours;
}

std::string_view layout_of(const std::string& tag) {
  constexpr std::array<Translation, 5> layouts{{{"nchw", "any abx abc abcd abcde ncw nchw ncdhw"},
                                                {"nhwc", "axb acb acdb acdeb nwc nhwc ndhwc"},
                                                {"chwn", "bxa bca bcda bcdea chwn"},
                                                {"nchw8c", "aBx8b aBc8b aBcd8b aBcde8b nCw8c nChw8c nCdhw8c"},
                                                {"nchw16c", "aBx16b aBc16b aBcd16b aBcde16b nCw16c nChw16c nCdhw16c"}}};
  const std::string_view layout = translated(tag.empty() ? "any" : tag, layouts);
  if (layout.empty()) fail(Fault::invalid, "a primitive in the layout {}", printable(tag));
  return layout;
}

bool is_8_bit(const Primitive& primitive) {
  return !primitive.types.empty() && (primitive.types[0] == "u8" || primitive.types[0] == "s8");
}

std::string type_key(const Primitive& primitive) {
  const std::vector<std::string>& types = primitive.types;
  if (!primitive.quantization.empty() && !is_8_bit(primitive))
    fail(Fault::invalid, "a primitive of real numbers with {}", printable(primitive.quantization));
  if (types.empty()) return "";
  const bool is_convolution = primitive.kind != Kind::pooling;
  constexpr std::array<std::string_view, 4> results{"u8", "s8", "f32", "s32"};
  if (is_8_bit(primitive) && is_convolution && types.size() == 3 && types[1] == "s8" &&
      std::ranges::count(results, types[2]) > 0)
    return fmt::format(" type={} y.type={}", types[0], types[2]);
  constexpr std::array<std::string_view, 6> known{"f32", "f64", "f16", "bf16", "s8", "u8"};
  if (std::ranges::count(types, types[0]) != std::ssize(types) || std::ranges::count(known, types[0]) == 0 ||
      (is_convolution && types[0] == "u8"))
    fail(Fault::invalid, "a primitive of the types {}", printable(fmt::to_string(fmt::join(types, ", "))));
  return " type=" + types[0];
}

bool is_near(std::string_view text, double number) {
  return std::abs(std::strtod(std::string(text).c_str(), nullptr) - number) < 1e-5;
}

/// Empty if it is none of ours. `words` are its name and then its numbers.
std::string activation_keys(std::string_view name, const std::vector<std::string_view>& words) {
  const auto is = [&](size_t position, double number) {
    return is_near(position < words.size() ? words[position] : "0", number);
  };
  if (words.size() > 3 && !is(3, 1)) return "";
  if (name == "relu") return is(1, 0) ? " act=relu" : fmt::format(" act=leaky_relu slope={}", words[1]);
  if (name == "clip" || name == "clip_v2") return is(1, 0) && is(2, 6) ? " act=relu6" : "";
  if (name == "swish") return is(1, 1) ? " act=silu" : "";
  if (name == "hardswish") return words.size() == 1 || (is(1, 1.0 / 6) && is(2, 0.5)) ? " act=hardswish" : "";
  constexpr std::array<Translation, 3> plain{
      {{" act=sigmoid", "logistic"}, {" act=tanh", "tanh"}, {" act=gelu", "gelu_erf"}}};
  return std::string(translated(name, plain));
}

/// Whether a post-op's tensor has the result's shape. It is broadcast along each dimension that its mask lacks.
bool is_whole(std::string_view mask, const std::string& problem) {
  if (mask == "per_tensor") return true;
  unsigned bits = 0;
  if (std::from_chars(mask.begin(), mask.end(), bits).ptr != mask.end()) return false;
  const std::unique_ptr<const Problem> parsed = parse_problem(problem);
  for (const int64_t extent : std::ranges::find(parsed->arguments(), "y", &Argument::name)->shape) {
    if (extent > 1 && bits % 2 == 0) return false;
    bits /= 2;
  }
  return bits == 0;
}

/// Ours come in one order: a residual, an activation, and a share of the old output.
std::string post_op_keys(const Primitive& primitive, const std::string& problem) {
  if (primitive.post_ops.empty()) return "";
  const std::vector<std::string_view> steps = split(primitive.post_ops, '+');
  std::string keys;
  for (size_t number = 0, stage = 0; number < steps.size(); ++number) {
    const std::vector<std::string_view> words = split(steps[number], ':');
    std::string_view name = words[0];
    if (name.starts_with("eltwise_") || name.starts_with("binary_")) name.remove_prefix(name.find('_') + 1);
    const std::string_view scale = words.size() > 1 ? words[1] : "1";
    const bool adds = (name == "sum" && (is_near(scale, 1) || is_8_bit(primitive))) ||
                      (name == "add" && words.size() > 2 && is_whole(words[2], problem));
    const auto [next, key] = name == "sum" && number + 1 == steps.size() && !is_8_bit(primitive)
                                 ? std::pair<size_t, std::string>{3, fmt::format(" accumulate={}", scale)}
                             : adds ? std::pair<size_t, std::string>{1, " residual=1"}
                                    : std::pair<size_t, std::string>{2, activation_keys(name, words)};
    if (key.empty() || next <= std::exchange(stage, next) || primitive.kind == Kind::pooling)
      fail(Fault::invalid, "a primitive with the post-ops {}", printable(primitive.post_ops));
    keys += key;
  }
  return keys;
}

std::string pooling_text(const Primitive& primitive) {
  constexpr std::array<Translation, 3> algorithms{{{"maxpool", "max pooling_max"},
                                                   {"avgpool", "avg_np pooling_avg_exclude_padding"},
                                                   {"avgpool divisor=kernel", "avg_p pooling_avg_include_padding"}}};
  const std::string name(translated(primitive.algorithm.empty() ? "max" : primitive.algorithm, algorithms));
  if (name.empty()) fail(Fault::invalid, "a pooling by {}", printable(primitive.algorithm));
  return name + (primitive.pass >= Pass::backward_data ? " pass=backward" : "") +
         (name == "maxpool" && primitive.pass != Pass::inference ? " indices=compact" : "");
}

std::string convolution_text(const Primitive& primitive) {
  std::string text = primitive.kind == Kind::deconvolution ? "conv_transpose" : "conv";
  text += std::array{"", "", " pass=backward_data", " pass=backward_filter"}[static_cast<int>(primitive.pass)];
  if (primitive.has_bias) text += " bias=1";
  // A blocked filter has been rearranged beforehand, as ours is by cj_prepare.
  const bool is_blocked = primitive.weights_tag.find_first_of("0123456789") != std::string::npos;
  return text + (is_blocked && primitive.pass == Pass::inference ? " w.constant=1" : "");
}

}  // namespace

std::string problem_text(const Primitive& primitive) {
  const bool is_forward = primitive.pass < Pass::backward_data;
  const std::string_view layout = layout_of(primitive.source_tag);
  const bool has_own_tag = !primitive.destination_tag.empty() && primitive.destination_tag != "any";
  const std::string shape = shape_keys(primitive.shape, primitive.kind);
  const std::string_view other = has_own_tag ? layout_of(primitive.destination_tag) : layout;
  const std::string text = fmt::format(
      "{} {}{} layout={}{}", primitive.kind == Kind::pooling ? pooling_text(primitive) : convolution_text(primitive),
      shape, type_key(primitive), layout,
      other == layout ? "" : fmt::format(" {}.layout={}", is_forward ? "y" : "dy", other));
  return is_forward ? text + post_op_keys(primitive, text) : text;
}

}  // namespace cj::importing
