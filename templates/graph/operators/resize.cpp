// Resize and Upsample. They work along one axis at a time, from a table of each output's inputs and their weights.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "templates/graph/operators/call.h"

namespace cj::graph {
namespace {

enum Mode : size_t { nearest, linear, cubic };
enum Coordinates : size_t { half_pixel, symmetric, pytorch, align_corners, asymmetric, for_nearest, crop };
enum Rounding : size_t { prefer_floor, prefer_ceil, down, up };

struct Stretch {
  int axis;
  int64_t before, after;
  double scale;
  double exact;  // `after` before it was rounded
  double start = 0, end = 1;
};

class Resizer {
 public:
  /// Before opset 11 there was one way to find an output's position.
  explicit Resizer(const Call& call)
      : mode_(call.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        coordinates_(call.opset < 11
                         ? asymmetric
                         : call.choice("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        is_early_(call.opset < 11),
        antialiases_(call.integer("antialias", 0) != 0),
        excludes_outside_(call.integer("exclude_outside", 0) != 0),
        cubic_(static_cast<double>(call.number("cubic_coeff_a", -0.75))),
        outside_(call.number("extrapolation_value", 0)) {}

  bool blends() const { return mode_ != nearest; }
  bool crops() const { return coordinates_ == crop; }

  Term resize(Term x, const Stretch& stretch) const {
    if (stretch.scale == 1 && stretch.after == stretch.before && !crops()) return x;
    if (stretch.before == 0 && stretch.after > 0) fail(Fault::invalid, "axis {} is empty", stretch.axis);
    const double shrink = antialiases_ ? std::min(stretch.scale, 1.0) : 1;
    const auto reach = static_cast<int64_t>(std::min(std::ceil((mode_ == cubic ? 2 : 1) / shrink), 0x1p40));
    const int64_t taps = mode_ == nearest ? 1 : 2 * reach;
    x.graph->reserve_literal(checked_multiply(stretch.after, 2 * taps));
    Numbers indices, weights;
    for (int64_t output = 0; output < stretch.after; ++output) {
      const double position = position_of(stretch, output);
      const double first =
          mode_ == nearest ? rounded(position, stretch) : std::floor(position) + 1 - static_cast<double>(reach);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const double index = first + static_cast<double>(tap),
                     inside = std::clamp(index, 0.0, static_cast<double>(stretch.before - 1));
        indices.push_back(inside);
        if (mode_ != nearest)
          weights.push_back(excludes_outside_ && inside != index ? 0 : weight_at(std::abs(index - position) * shrink));
      }
      if (mode_ == nearest) continue;
      const Number total = std::accumulate(weights.end() - taps, weights.end(), Number{0});
      for (Number& weight : std::span(weights).last(taps)) weight = total == 0 ? 0 : weight / total;
    }
    return resample(x, stretch.axis, taps, indices, weights);
  }

  /// Of the outputs that a crop puts outside the input.
  Term extrapolate(Term y, const Stretch& stretch) const {
    Numbers is_outside(stretch.after);
    for (int64_t output = 0; output < stretch.after; ++output) {
      const double position = position_of(stretch, output);
      is_outside[output] = position < 0 || position > static_cast<double>(stretch.before - 1) ? 1 : 0;
    }
    if (std::ranges::count(is_outside, 1) == 0) return y;
    return where(along(y.literal(Element::boolean, {stretch.after}, is_outside), stretch.axis, y->rank()),
                 y.literal(y->element, {}, {outside_}), y);
  }

 private:
  double position_of(const Stretch& stretch, int64_t output) const {
    const auto at = static_cast<double>(output), before = static_cast<double>(stretch.before), last = before - 1;
    const double centred = (at + 0.5) / stretch.scale - 0.5, steps = stretch.exact - 1;
    switch (coordinates_) {
      case symmetric: return before / 2 * (1 - static_cast<double>(stretch.after) / stretch.exact) + centred;
      case pytorch: return stretch.after > 1 ? centred : 0;
      case align_corners: return steps > 0 ? at * last / steps : 0;
      case asymmetric: return at / stretch.scale;
      case for_nearest: return centred + 0.5;
      case crop: return stretch.start * last + (stretch.end - stretch.start) * last * (steps > 0 ? at / steps : 0.5);
      default: return centred;
    }
  }

  // In f32, as runtimes have it. A position that should be whole is then not lost to the rounding of a scale.
  double rounded(double exact, const Stretch& stretch) const {
    const double position = std::abs(exact) < 0x1p20 ? static_cast<float>(exact) : exact;
    switch (is_early_ ? (stretch.scale < 1 ? up : down) : rounding_) {
      case prefer_floor: return std::ceil(position - 0.5);
      case prefer_ceil: return std::floor(position + 0.5);
      case down: return std::floor(position);
      default: return std::ceil(position);
    }
  }

  double weight_at(double distance) const {
    if (mode_ != cubic) return std::max(1 - distance, 0.0);
    if (distance <= 1) return ((cubic_ + 2) * distance - (cubic_ + 3)) * distance * distance + 1;
    return distance < 2 ? cubic_ * (((distance - 5) * distance + 8) * distance - 4) : 0;
  }

  size_t mode_, coordinates_, rounding_;
  bool is_early_, antialiases_, excludes_outside_;
  double cubic_;
  Number outside_;
};

std::vector<Stretch> stretches_of(const Call& call) {
  const Term x = call[0];
  const std::optional<Shape> named = call.integers("axes");
  const Axes axes = named ? axes_of(*named, x->rank()) : all_axes(x->rank());
  const Numbers scales = call.numbers("scales", call.opset < 11 ? 1 : 2).value_or(Numbers{});
  const Shape sizes = call.integers("sizes", 3).value_or(Shape{});
  if (scales.size() + sizes.size() != axes.size() || (!scales.empty() && !sizes.empty()))
    fail(Fault::invalid, "it needs either {0} scales or {0} sizes", axes.size());

  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = x->shape[axes[i]];
    const double scale = !sizes.empty()
                             ? (before == 0 ? 1 : static_cast<double>(sizes[i]) / static_cast<double>(before))
                             : static_cast<double>(scales[i]);
    if (!std::isnormal(scale) || scale < 0 || scale * static_cast<double>(before) >= 0x1p40)
      fail(Fault::invalid, "the scale of axis {} is {}", axes[i], scale);
    stretches.push_back({axes[i], before, 0, scale,
                         sizes.empty() ? scale * static_cast<double>(before) : static_cast<double>(sizes[i])});
  }
  const size_t policy =
      sizes.empty() ? 0 : call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const double common = policy == 0 ? 0
                                    : (policy == 1 ? std::ranges::min(stretches, {}, &Stretch::scale)
                                                   : std::ranges::max(stretches, {}, &Stretch::scale))
                                          .scale;
  for (Stretch& stretch : stretches) {
    if (policy != 0) stretch.exact = (stretch.scale = common) * static_cast<double>(stretch.before);
    // A scale is an f32, and so is its product, so that 10 times 0.7 is 7.
    const bool is_single = sizes.empty() && stretch.exact < 0x1p24;
    stretch.after = static_cast<int64_t>(std::clamp(
        is_single ? static_cast<float>(stretch.exact) : stretch.exact + (policy != 0 ? 0.5 : 0), 0.0, 0x1p41));
  }
  return stretches;
}

Terms resize(const Call& call) {
  const Resizer resizer(call);
  std::vector<Stretch> stretches = stretches_of(call);
  if (resizer.crops() && call.has(1)) {
    const Numbers region = call.numbers(1);
    if (region.size() != 2 * stretches.size() ||
        !std::ranges::all_of(region, [](Number one) { return std::abs(one) < 0x1p40L; }))
      fail(Fault::invalid, "its region needs {} finite numbers", 2 * stretches.size());
    for (size_t i = 0; i < stretches.size(); ++i) {
      stretches[i].start = static_cast<double>(region[i]);
      stretches[i].end = static_cast<double>(region[i + stretches.size()]);
    }
  }
  // Shrinking comes first, from the outermost axis, and growing ends with it. The largest pass then moves whole rows.
  std::ranges::sort(stretches, {}, [](const Stretch& one) { return one.scale < 1 ? one.axis - 64 : -one.axis; });
  const Element element = call[0]->element;
  const bool blends_bytes = (element == Element::u8 || element == Element::i8) && resizer.blends();
  Term y = blends_bytes ? cast(call[0], Element::f32) : call[0];
  for (const Stretch& stretch : stretches) y = resizer.resize(y, stretch);
  for (const Stretch& stretch : stretches) y = resizer.crops() ? resizer.extrapolate(y, stretch) : y;
  return {blends_bytes ? cast(map(Function::Kind::round, {y}), element) : y};
}

constexpr auto operators = std::to_array<Operator>({{"Resize", resize}, {"Upsample", resize}});

}  // namespace

std::span<const Operator> resize_operators() { return operators; }

}  // namespace cj::graph
