#include "templates/conv/winograd/patches.h"

namespace cj::conv {
namespace {

const char* objection_to(const Convolution& conv) {
  if (conv.math == Math::strict) return "math=strict admits only plain products";
  for (const int d : {dim::height, dim::width}) {
    const Axis& axis = conv.window[d];
    if (axis.stride > std::min<int64_t>(axis.kernel, axis.dilation > 1 ? 1 : 2)) return "the window skips inputs";
    // Errors are relative to the largest terms of a patch, so outputs with few terms would drown.
    if (axis.widest_pad() >= axis.reach(1) || axis.input < axis.reach(1))
      return "too much of the window lies in the padding";
  }
  return conv.taps() == conv.window[dim::depth].kernel ? "a plane has only one tap" : nullptr;
}

/// The digits of a number, with so many values for each axis.
Point digits_of(Builder& builder, Index number, const std::function<int64_t(int)>& radix) {
  Point digits;
  for (const int d : {dim::width, dim::height}) {
    digits[d] = builder.modulo(number, radix(d));
    number = builder.divide(number, radix(d));
  }
  digits[dim::depth] = number;
  return digits;
}

}  // namespace

PatchAxis::PatchAxis(const Axis& axis, int64_t outputs, bool is_transformed)
    : outputs(outputs), taps(axis.kernel), stride(axis.stride), dilation(axis.dilation) {
  const auto fits = [&] { return points_per_phase(outputs, taps, stride) <= max_points_per_phase; };
  if (!is_transformed || !fits()) taps = outputs == 1 ? 1 : outputs * stride;
  pieces = ceil_divide(axis.kernel, taps);
  if (is_transformed && stride <= 2 && fits()) algorithm = &toom_cook(outputs, taps, stride);
}

Patches::Patches(const Convolution& conv, int64_t down, int64_t across)
    : conv_(&conv),
      axes_{{{conv.window[dim::depth], 1, false},
             {conv.window[dim::height], down, true},
             {conv.window[dim::width], across, true}}} {}

std::vector<Patches> Patches::sizes(const Convolution& conv) {
  if (objection_to(conv) || conv.channels() < 8 || conv.filters() < 8) return {};
  const auto size = [&](int d, int64_t wanted, bool is_cut) {
    const Axis& axis = conv.window[d];
    const int64_t whole = max_points_per_phase + 1 - ceil_divide(axis.kernel, axis.stride);
    const int64_t most = is_cut && whole < 3 ? (max_points_per_phase + 1) / 2 : whole;
    return axis.kernel == 1 || conv.may_be_causal(d) || most < 2
               ? 1
               : balanced_size(ceil_divide(axis.output, axis.dilation), std::min(wanted, most));
  };
  std::vector<Patches> all;
  std::vector<std::pair<int64_t, int64_t>> seen{{1, 1}};
  for (const bool is_cut : {false, true}) {
    for (const auto& [down, across] : {std::pair{1, 4}, {2, 2}, {2, 4}, {3, 3}, {4, 4}, {4, 6}, {5, 5}, {6, 6}}) {
      const std::pair outputs{size(dim::height, down, is_cut), size(dim::width, across, is_cut)};
      if (std::ranges::count(seen, outputs) > 0) continue;
      seen.push_back(outputs);
      if (const Patches patches(conv, outputs.first, outputs.second); !patches.objection()) all.push_back(patches);
    }
  }
  return all;
}

const char* Patches::objection() const {
  constexpr int64_t most_pieces = 256;
  if (const char* reason = objection_to(*conv_)) return reason;
  double all_pieces = real(axes_[0].pieces);
  for (const int d : {dim::height, dim::width}) {
    if ((*this)[d].outputs > 1 && conv_->window[d].is_causal)
      return "a patch along a causal axis would read later inputs";
    if (!(*this)[d].algorithm) return "the patch needs too many points";
    all_pieces *= real((*this)[d].pieces);
  }
  if ((*this)[dim::width].step() > 1) return "a strided row needs a patch of several outputs";
  return all_pieces > most_pieces ? "the kernel has too many pieces" : nullptr;
}

Patches Patches::of_y() const {
  Patches patches = *this;
  for (PatchAxis& axis : patches.axes_) axis.pieces = axis.stride = 1;
  return patches;
}

void Patches::count_transform(const Tally& tally, LinearMap Algorithm::* map) const {
  const LinearMap &first = vertical().*map, &second = horizontal().*map;
  for (const auto& [one, passes] :
       {std::pair{&first, real(second.inputs)}, {&second, real(std::ssize(first.outputs))}}) {
    tally.times(passes)
        .times(Price::transform)
        .issue(real(one->operations()), one->inputs, real(std::ssize(one->outputs)));
    tally.add(Price::transform_pass, passes);
  }
}

std::vector<Pixels> Patches::boxes(int64_t least, int64_t tasks) const {
  constexpr int64_t most = 128, most_planes = 8;
  const auto& [planes, rows, columns] = axes_;
  const int64_t periods = ceil_divide(least, rows.spacing() * columns.spacing()), depth = conv_->y.extents[dim::depth];
  std::vector<Pixels> all;
  // Planes, and rows of patches, share the inputs of their pieces.
  for (const int64_t deep : growing_sizes(1, 2, planes.pieces > 1 ? std::min(depth, most_planes) : 1)) {
    for (const int64_t high : growing_sizes(1, 4, rows.pieces > 1 ? 4 : 1)) {
      const Pixels unit{balanced_size(depth, deep), high * rows.period(), periods * columns.period()};
      for (const Pixels& box : pixel_boxes(*conv_, unit, 2, most * rows.outputs * columns.outputs, tasks)) {
        if (std::ranges::count(all, box) == 0) all.push_back(box);
      }
    }
  }
  return all;
}

Window Patches::window() const {
  Window window = conv_->window;
  for (int d = first_axis; d < rank; ++d) window[d].kernel = (*this)[d].pieces * (*this)[d].taps;
  return window;
}

Extents Patches::whole(Extents box) const {
  for (int d = first_axis; d < rank; ++d) box[d] = round_up(box[d], (*this)[d].period());
  return box;
}

Extents Patches::reach(const Extents& box) const {
  Extents reach = whole(box);
  for (int d = first_axis; d < rank; ++d) {
    const PatchAxis& axis = (*this)[d];
    reach[d] = (reach[d] - 1) * axis.stride + (axis.pieces * axis.taps - 1) * axis.dilation + 1;
  }
  return reach;
}

int64_t Patches::count(const Extents& box) const {
  return box[dim::depth] * axes_[1].count(box[dim::height]) * axes_[2].count(box[dim::width]);
}

int64_t Patches::inputs(const Extents& box) const {
  return axes_[0].inputs(box[dim::depth]) * axes_[1].inputs(box[dim::height]) * axes_[2].inputs(box[dim::width]);
}

int64_t Patches::run(const Extents& box) const {
  const auto& [planes, rows, columns] = axes_;
  if (columns.pieces > 1 || rows.step() > 1) return columns.count(box[dim::width]);
  return count(box) / (rows.pieces > 1 || !conv_->window[dim::depth].is_pointwise() ? box[dim::depth] : 1);
}

std::pair<Index, Index> Patches::meeting(Builder& builder, const Box& box, const Box& row) const {
  const auto period_of = [&](int d, int64_t further) {
    return builder.divide(row.origin[d] + further - box.origin[d], (*this)[d].period()) * (*this)[d].spacing();
  };
  const auto& [planes, rows, columns] = axes_;
  const int64_t across = columns.count(box.extents[dim::width]);
  const Index in_plane =
      period_of(dim::height, 0) + builder.modulo(row.origin[dim::height] - box.origin[dim::height], rows.spacing());
  const Index start = (period_of(dim::depth, 0) * rows.count(box.extents[dim::height]) + in_plane) * across;
  const Index first = period_of(dim::width, 0);
  const Index last = period_of(dim::width, row.extents[dim::width] - 1) + (columns.spacing() - 1);
  return {start + first, start + (columns.spacing() > 1 ? builder.min(last, across - 1) : last)};
}

void Patches::for_each(Builder& builder, const Box& box, Type type, const Body& body) const {
  of_y().for_each_input(builder, box, pointwise_window(conv_->y.extents), type, body);
}

void Patches::for_each_input(Builder& builder, const Box& box, const Window& window, Type type,
                             const Body& body) const {
  const auto count = [&](int d) { return (*this)[d].inputs(box.extents[d]); };
  const auto first = [&](int d, const Index& input) {
    return window[d].position(box.origin[d], 0) + (*this)[d].first_input(builder, input);
  };
  builder.loop(count(dim::depth), [&](const Index& plane) {
    const Index depth = first(dim::depth, plane);
    builder.guard(depth, window[dim::depth].is_padded() ? window[dim::depth].inside() : ir::Range{}, [&] {
      builder.loop(count(dim::height), [&](const Index& row) {
        const Index height = first(dim::height, row);
        builder.loop(count(dim::width), [&](const Index& column) {
          const Index width = first(dim::width, column);
          tiles(builder, box[dim::channel], type.lanes, [&](const Span& channels) {
            body({{box.origin[dim::batch], channels.begin, depth, height, width}, dim::channel, channels.size},
                 (plane * count(dim::height) + row) * count(dim::width) + column);
          });
        });
      });
    });
  });
}

void Patches::if_read(Builder& builder, const Box& box, const Index& patch, const Index& piece,
                      const Builder::IndexedBody& body) const {
  const Axis& depth = conv_->window[dim::depth];
  if (pieces() == 1 && depth.is_pointwise()) return body(patch);
  const Point place = digits_of(builder, patch, [&](int d) { return (*this)[d].count(box.extents[d]); }),
              part = digits_of(builder, piece, [&](int d) { return (*this)[d].pieces; });
  Index input;
  for (int d = first_axis; d < rank; ++d) {
    const PatchAxis& axis = (*this)[d];
    input = input * axis.inputs(box.extents[d]) + place[d] * axis.step() + part[d] * axis.dilation;
  }
  builder.guard(depth.position(box.origin[dim::depth] + place[dim::depth], part[dim::depth]), depth.inside(),
                [&] { body(input); });
}

Point Patches::first_tap(Builder& builder, const Index& piece) const {
  Point tap = digits_of(builder, piece, [&](int d) { return (*this)[d].pieces; });
  for (int d = first_axis; d < rank; ++d) tap[d] = tap[d] * (*this)[d].taps;
  return tap;
}

Layout Patches::taps_layout(Type type, int64_t channels) const {
  Extents extents{type.lanes, channels};
  for (int d = first_axis; d < rank; ++d) extents[d] = (*this)[d].pieces * (*this)[d].taps;
  return dense_layout(extents, {1, 2, 3, 4, 0});
}

Address Patches::half_way(Builder& builder, const Target& target) const {
  const int64_t columns = std::max<int64_t>(horizontal().points(), horizontal().input.inputs);
  return builder.task_scratch("half_way", conv_->scalar,
                              vertical().points() * columns * target.vector_bytes / conv_->element_bytes());
}

}  // namespace cj::conv
