#include <cmath>
#include <numeric>

#include "runtime/tools/measure/reference/reference.h"
#include "templates/problem/window.h"

namespace cj::measure {
namespace {

struct Operation {
  Operation(const Problem& problem, const Arrays& tensors)
      : words(split_words(problem.canonical())),
        tensors(tensors),
        is_forward(!find("pass")),
        source(tensors.at(is_forward ? "x" : "dy")),
        result_name(is_forward ? "y" : "dx") {
    const std::vector<int64_t> shape = find("input").value_or(Field()).integers(0);
    axes = static_cast<int>(shape.size()) - first_axis;
    input = with_all_axes(shape, 1);
  }

  std::optional<Field> find(std::string_view key) const {
    for (const std::string_view word : Words(words).subspan(1)) {
      if (const size_t equals = word.find('='); word.substr(0, equals) == key)
        return Field{key, word.substr(equals + 1)};
    }
    return std::nullopt;
  }
  double number(std::string_view key, double fallback) const {
    const std::optional<Field> field = find(key);
    return field ? field->finite_number(ir::Scalar::f64) : fallback;
  }
  Extents extents(std::string_view key, const Extents& fallback) const {
    const std::optional<Field> field = find(key);
    return field ? with_all_axes(field->integers(0), 1) : fallback;
  }
  /// For each element of the input, its place in a row-major tensor, which repeats where its extent is 1.
  std::vector<int64_t> places_in(const Extents& other) const {
    Layout layout = dense_layout(other, channels_first);
    layout.extents = input;
    std::vector<int64_t> places;
    for_each_offset(layout, [&](int64_t place) { places.push_back(place); });
    return places;
  }

  std::vector<std::string_view> words;
  const Arrays& tensors;
  bool is_forward;
  const Array& source;
  std::string result_name;
  int axes = 0;
  Extents input{};
};

Outputs pad(const Operation& op) {
  Extents padded = op.input, corner{};
  for (int d = rank - op.axes; d < rank; ++d) {
    const Padding padding = numeric_padding(op.find("pad").value_or(Field{"pad", "0"}), d - rank + op.axes, op.axes);
    corner[d] = padding.begin;
    padded[d] += padding.begin + padding.end;
  }
  const Layout large = dense_layout(padded, channels_first);
  const int64_t start = std::inner_product(corner.begin(), corner.end(), large.strides.begin(), int64_t{0});
  const std::vector<int64_t> places = op.places_in(padded);
  const auto zero = static_cast<double>(op.find("x.zero").value_or(Field{"x.zero", "0"}).integer(-128));
  Array result(op.is_forward ? large.span() : places.size(), zero);
  for (size_t i = 0; i < places.size(); ++i)
    op.is_forward ? result[start + places[i]] = op.source[i] : result[i] = op.source[start + places[i]];
  return {{op.result_name, {result}}};
}

Outputs lrn(const Operation& op) {
  const auto size = static_cast<int64_t>(std::min(op.number("size", 1), 0x1p62));
  const double weight = op.number("alpha", 1e-4) / op.number("size", 1), beta = op.number("beta", 0.75),
               k = op.number("k", 1);
  const int64_t channels = op.input[dim::channel], plane = op.input[2] * op.input[3] * op.input[4];
  const Array& x = op.tensors.at("x");
  Array result(x.size());
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t channel = i / plane % channels, first = i - std::min((size - 1) / 2, channel) * plane,
                  last = i + std::min(size / 2, channels - 1 - channel) * plane;
    double base = k;
    for (int64_t j = first; j <= last; j += plane) base += weight * x[j] * x[j];
    result[i] += op.source[i] * std::pow(base, -beta);
    for (int64_t j = first; !op.is_forward && j <= last; j += plane)
      result[j] -= op.source[i] * x[i] * beta * std::pow(base, -beta - 1) * 2 * weight * x[j];
  }
  return {
      {op.result_name, {result, op.is_forward ? 0 : std::sqrt(mean_square(op.source)) * std::pow(k + weight, -beta)}}};
}

Outputs prelu(const Operation& op) {
  const Array &x = op.tensors.at("x"), &slopes = op.tensors.at("slopes");
  const std::vector<int64_t> places = op.places_in(op.extents("slopes", {1, op.input[dim::channel], 1, 1, 1}));
  Array result = op.source, dslopes(slopes.size());
  for (size_t i = 0; i < x.size(); ++i) {
    if (!(x[i] < 0)) continue;
    result[i] *= slopes[places[i]];
    dslopes[places[i]] += op.source[i] * x[i];
  }
  Outputs outputs{{op.result_name, {result}}};
  const double terms = static_cast<double>(x.size()) / static_cast<double>(std::max<size_t>(slopes.size(), 1));
  if (!op.is_forward) outputs["dslopes"] = {dslopes, std::sqrt(terms * mean_square(x) * mean_square(op.source) / 2)};
  return outputs;
}

Outputs l2norm(const Operation& op) {
  const std::optional<Field> axes = op.find("axes");
  Extents kept = axes ? op.input : Extents{op.input[dim::batch], 1, 1, 1, 1};
  for (const int64_t axis : axes ? axes->integers(0) : std::vector<int64_t>())
    kept[axis < first_axis ? axis : axis + rank - first_axis - op.axes] = 1;
  const std::vector<int64_t> places = op.places_in(kept);
  const Array& x = op.tensors.at("x");
  Array squares(dense_layout(kept, channels_first).span()), products = squares, result(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    squares[places[i]] += x[i] * x[i];
    products[places[i]] += x[i] * op.source[i];
  }
  const double eps = op.number("eps", 1e-12);
  double before_cancelling = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const double norm = std::sqrt(squares[places[i]]);
    result[i] = op.source[i] / std::max(norm, eps);
    before_cancelling += result[i] * result[i];
    if (!op.is_forward && !(norm < eps)) result[i] -= x[i] * products[places[i]] / (norm * norm * norm);
  }
  return {{op.result_name, {result, std::isfinite(before_cancelling) ? std::sqrt(before_cancelling) : 0}}};
}

Outputs dropout(const Operation& op) {
  const auto hash = [](std::uint32_t number, std::uint32_t first_key, std::uint32_t second_key) {
    number += first_key;
    number = ((number ^ number >> 16) * 0x85EBCA6B) ^ second_key;
    return (number ^ number >> 13) * 0xC2B2AE35;
  };
  const auto seed = static_cast<std::uint64_t>(op.tensors.at("seed")[0]);
  auto first_key = static_cast<std::uint32_t>(seed), second_key = static_cast<std::uint32_t>(seed >> 32);
  for (std::uint32_t round = 1; round <= 4; ++round) {
    const std::uint32_t mixed = hash(second_key, 0x9E3779B9 * round, 0x9E3779B9 * round);
    first_key = std::exchange(second_key, first_key ^ mixed ^ mixed >> 16);
  }
  const double keep = op.tensors.at("keep")[0], divisor = op.number("rescale", 1) == 0 ? 1 : keep;
  Array result;
  for (const int64_t place : op.places_in(op.extents("mask", op.input))) {
    const auto bits = static_cast<std::int32_t>(hash(static_cast<std::uint32_t>(place), first_key, second_key));
    const double draw = std::ldexp(bits >> 8, -24) + 0.5;
    result.push_back(draw < keep ? op.source[result.size()] / divisor : 0);
  }
  return {{op.result_name, {result}}};
}

}  // namespace

Outputs apply_companion(const Problem& problem, const Arrays& tensors) {
  const Operation op(problem, tensors);
  const std::map<std::string_view, Outputs (*)(const Operation&)> definitions{
      {"pad", pad}, {"lrn", lrn}, {"prelu", prelu}, {"l2norm", l2norm}, {"dropout", dropout}};
  if (op.words.front() == "reorder") return {{op.result_name, {op.source}}};
  if (!definitions.contains(op.words.front())) fail(Fault::unsupported, "{} has no reference", op.words.front());
  return definitions.at(op.words.front())(op);
}

}  // namespace cj::measure
