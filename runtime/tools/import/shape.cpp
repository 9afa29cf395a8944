#include "runtime/tools/import/shape.h"

#include <fmt/format.h>

#include <charconv>
#include <functional>
#include <map>
#include <utility>

#include "templates/problem/fields.h"
#include "templates/problem/limits.h"

namespace cj::importing {
namespace {

using Kind = Primitive::Kind;

/// The numbers of a shape, by the letters before each.
class Entries {
 public:
  explicit Entries(std::string_view shape) : shape_(shape) {
    constexpr std::string_view known = " g mb ic oc id ih iw od oh ow kd kh kw sd sh sw pd ph pw dd dh dw ";
    for (std::string_view rest = shape; !rest.empty() && rest.front() != 'n';) {
      const std::string key(rest.substr(0, rest.find_first_of("-0123456789")));
      int64_t number = 0;
      const auto [end, error] = std::from_chars(rest.begin() + key.size(), rest.end(), number);
      if (key.empty() || known.find(' ' + key + ' ') == std::string_view::npos || error != std::errc())
        fail(Fault::invalid, "'{}', which is not a shape", printable(shape));
      if (number > limits::extent || number < -limits::extent) reject("has a number past the limit of 2^40");
      numbers_[key] = number;
      rest.remove_prefix(end - rest.begin());
      rest.remove_prefix(std::min(rest.find_first_not_of('_'), rest.size()));
    }
  }

  bool has(const std::string& key) const { return numbers_.contains(key); }
  int64_t get(const std::string& key, int64_t fallback) const { return has(key) ? numbers_.at(key) : fallback; }
  int64_t get(const std::string& key) const {
    if (!has(key)) reject("lacks " + key);
    return numbers_.at(key);
  }
  /// Other entries at their defaults do not make an axis, nor does a dilation: a lone axis brings its own.
  bool has_axis(char axis) const {
    const auto of = [&](char entry, int64_t fallback) { return get({entry, axis}, fallback); };
    return of('i', 0) != 0 || of('o', 0) != 0 || of('k', 0) != 0 || of('s', 1) != 1 || of('p', 0) > 0;
  }
  [[noreturn]] void reject(const std::string& cause) const {
    fail(Fault::invalid, "'{}', which {}", printable(shape_), cause);
  }

 private:
  std::string_view shape_;
  std::map<std::string, int64_t> numbers_;
};

struct Axis {
  int64_t input, kernel, stride, dilation, begin, end, output_pad = 0;
};

Axis axis_of(const Entries& entries, char letter, Kind kind) {
  const auto key = [&](char entry) { return std::string{entry, letter}; };
  Axis axis{entries.get(key('i')), entries.get(key('k')), entries.get(key('s'), 1), entries.get(key('d'), 0) + 1};
  axis.begin = axis.end = entries.get(key('p'), 0);
  if (const int64_t output = entries.get(key('o'), 0); output != 0) {
    // The output's size gives the sum of the two paddings.
    const bool is_transposed = kind == Kind::deconvolution;
    const int64_t few = is_transposed ? axis.input : output, many = is_transposed ? output : axis.input;
    const int64_t reach =
        checked_add(checked_multiply(few - 1, axis.stride), checked_multiply(axis.kernel - 1, axis.dilation));
    const int64_t both = checked_add(reach, 1 - many);
    axis.begin = entries.get(key('p'), both / 2);
    axis.end = checked_add(both, -axis.begin);
    // Less than a stride at the end is what rounding leaves over.
    if (axis.end < 0 && axis.end > -(is_transposed ? limits::extent : axis.stride))
      axis.output_pad = -std::exchange(axis.end, 0);
  }
  if (axis.begin < 0 || axis.end < 0) entries.reject("has negative padding");
  return axis;
}

}  // namespace

std::string shape_keys(std::string_view shape, Kind kind) {
  const Entries entries(shape);
  // A lone depth or height stands for the axes after it too.
  const bool has_height = entries.has_axis('h'), has_width = entries.has_axis('w');
  const std::string_view letters = entries.has_axis('d') ? (has_height || has_width ? "dhw" : "ddd")
                                   : has_height          ? (has_width ? "hw" : "hh")
                                                         : "w";
  std::vector<Axis> axes;
  for (const char letter : letters) axes.push_back(axis_of(entries, letter, kind));
  const auto joined = [&](const auto& entry) {
    std::string text;
    for (const Axis& axis : axes) text += fmt::format("{}{}", text.empty() ? "" : "x", std::invoke(entry, axis));
    return text;
  };
  std::string keys =
      fmt::format("input={}x{}x{} kernel={} stride={} dilation={} pad={}", entries.get("mb", 2), entries.get("ic"),
                  joined(&Axis::input), joined(&Axis::kernel), joined(&Axis::stride), joined(&Axis::dilation),
                  joined([](const Axis& axis) { return fmt::format("{}:{}", axis.begin, axis.end); }));
  if (kind == Kind::deconvolution) keys += " output_pad=" + joined(&Axis::output_pad);
  if (kind != Kind::pooling) return keys + fmt::format(" filters={} groups={}", entries.get("oc"), entries.get("g", 1));
  if (entries.has("oc") || entries.has("g")) entries.reject("is not a pooling's");
  return keys;
}

}  // namespace cj::importing
