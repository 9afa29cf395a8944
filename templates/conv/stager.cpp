#include "templates/conv/stager.h"

#include <algorithm>

#include "templates/blocks/copy.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

constexpr int64_t most_boxes_in_padding = 3;  // at one edge; each has code of its own
constexpr int64_t most_phases = 16;

int64_t phase_count(const Convolution& conv, int along) {
  return along == dim::width ? conv.window[dim::width].stride : 1;
}

int64_t phase_length(const Convolution& conv, int along, const Extents& box) {
  const int64_t columns = ceil_divide(conv.reach(box)[dim::width], phase_count(conv, along));
  return along == dim::width ? round_up(columns, cache_line_bytes / conv.element_bytes()) : columns;
}

Layout copy_layout(const Convolution& conv, int along, const Extents& box) {
  const int64_t line = cache_line_bytes / conv.element_bytes();
  Extents extents = conv.reach(box);
  extents[dim::width] = phase_count(conv, along) * phase_length(conv, along, box);
  if (along == dim::width) return dense_layout(extents, channels_first);
  // An odd number of lines spreads neighbouring pixels over the cache's sets.
  if (extents[dim::channel] > line) extents[dim::channel] = (ceil_divide(extents[dim::channel], line) | 1) * line;
  return dense_layout(extents, channels_last);
}

Index column_of(Builder& builder, const Convolution& conv, int64_t phases, int64_t length, const Index& tap) {
  const Index offset = tap * conv.window[dim::width].dilation;
  return builder.divide(offset, phases) + builder.modulo(offset, phases) * length;
}

}  // namespace

const char* Stager::objection(const Convolution& conv, const Extents& largest_box) {
  const Axis& axis = conv.window[dim::width];
  const int64_t columns = largest_box[dim::width];
  if (axis.stride > most_phases) return "the stride is too long for staging";
  if (columns < axis.output && axis.widest_pad() > most_boxes_in_padding * columns * axis.stride)
    return "too many boxes lie in the padding";
  return bytes(conv, largest_box) > 0x1p28 ? "a staged box is too large" : nullptr;
}

double Stager::bytes(const Convolution& conv, const Extents& box) {
  return volume(conv.reach(box)) * conv.element_bytes();
}

double Stager::cycles(const Convolution& conv, const Target& target, int along, const Extents& box) {
  const int64_t phases = phase_count(conv, along);
  Layout source = conv.x;
  source.strides[dim::width] *= phases;
  Extents part = conv.reach(box);
  part[dim::width] = ceil_divide(std::min(part[dim::width], conv.x.extents[dim::width]), phases);
  const double rows = volume(part) / real(part[dim::width]) / (along == dim::width ? 1 : real(part[dim::channel]));
  const double edges = rows * (conv.window[dim::width].is_padded() ? 3.9 : 1);
  return real(phases) * (0.57 * copy_cycles(target, conv.scalar, source, part, copy_layout(conv, along, box)) + edges);
}

Stager::Stager(const Site& site, int along, const Extents& largest_box)
    : site_(site),
      along_(along),
      phases_(phase_count(site.conv, along)),
      phase_length_(phase_length(site.conv, along, largest_box)) {
  const Layout layout = copy_layout(site.conv, along, largest_box);
  copy_ = {&site.builder, site.builder.task_scratch("staged", site.conv.scalar, layout.span()), layout};
}

Index Stager::column(const Index& output, const Index& tap) const {
  return output + column_of(site_.builder, site_.conv, phases_, phase_length_, tap);
}

Index Stager::offset_of(Builder& builder, const Convolution& conv, const Extents& largest_box, const Point& weight) {
  Point point = weight;
  for (const int d : {dim::depth, dim::height}) point[d] = weight[d] * conv.window[d].dilation;
  point[dim::width] = column_of(builder, conv, phase_count(conv, dim::width),
                                phase_length(conv, dim::width, largest_box), weight[dim::width]);
  return Tensor{&builder, {}, copy_layout(conv, dim::width, largest_box)}.at(point).offset;
}

Tensor Stager::stage(const Box& box) const {
  Box read = box;
  read.extents = site_.conv.reach(box.extents);
  for (int d = first_axis; d < rank; ++d) read.origin[d] = site_.conv.window[d].position(box.origin[d], 0);
  if (along_ == dim::width) read.origin[dim::width] = box.origin[dim::width];
  const Tensor copy = copy_.placed_at(read.origin);
  const int64_t columns = read.extents[dim::width];
  for (int64_t phase = 0; phase < std::min(phases_, columns); ++phase) {
    read.extents[dim::width] = ceil_divide(columns - phase, phases_);
    stage_phase(read, phase, {copy.builder, copy.base + phase * phase_length_, copy.layout});
  }
  return copy;
}

/// Gives each box that an edge cuts its own code, so that all copies have constant sizes.
void Stager::stage_phase(const Box& box, int64_t phase, const Tensor& copy) const {
  Builder& builder = site_.builder;
  const Axis& axis = site_.conv.window[dim::width];
  const int64_t shift = along_ == dim::width ? phase - axis.pad : 0;  // column j of the copy is j * phases + shift of x
  Tensor source = site_.x;
  source.base.offset.add(shift, source.layout.strides[dim::width]);
  source.layout.strides[dim::width] *= phases_;
  const ir::Range inside{ceil_divide(-shift, phases_), floor_divide(axis.input - 1 - shift, phases_)};

  const Index& first = box.origin[dim::width];
  const int64_t columns = box.extents[dim::width];
  const ir::Range origins = builder.range(first);
  const ir::Range uncut = ir::intersect(origins, {inside.min, inside.max - columns + 1});
  const int64_t step = std::max<int64_t>(first.granularity(), 1);
  if (!uncut.empty()) builder.guard(first, uncut, [&] { stage_rows(source, box, {0, columns - 1}, copy); });
  for (int64_t origin = origins.min; origin <= origins.max; origin += step) {
    if (uncut.contains(origin)) {
      origin += (uncut.max - origin) / step * step;
      continue;
    }
    const ir::Range present = ir::intersect({0, columns - 1}, {inside.min - origin, inside.max - origin});
    builder.guard(first, {origin, origin}, [&] { stage_rows(source, box, present, copy); });
  }
}

/// `columns` are those of the box that exist in the source.
void Stager::stage_rows(const Tensor& source, const Box& box, ir::Range columns, const Tensor& copy) const {
  Builder& builder = site_.builder;
  const Convolution& conv = site_.conv;
  const auto clear = [&](const Box& part) { clear_box(site_.target, conv.scalar, copy, part); };
  if (columns.empty()) return clear(box);
  const auto between = [&](const Box& part, int64_t begin, int64_t end) {
    return part.with(dim::width, {box.origin[dim::width] + begin, end - begin});
  };
  const std::function<void(const Box&, int)> descend = [&](const Box& part, int d) {
    if (d == dim::width) {
      clear(between(part, 0, columns.min));
      clear(between(part, columns.max + 1, box.extents[d]));
      return copy_box(site_.target, conv.scalar, source, between(part, columns.min, columns.max + 1), copy);
    }
    const ir::Range starts = builder.range(part.origin[d]);
    if (conv.window[d].inside().contains({starts.min, starts.max + part.extents[d] - 1})) return descend(part, d + 1);
    tiles(builder, part[d], 1, [&](const Span& row) {
      const Box slice = part.with(d, row);
      builder.guard(row.begin, conv.window[d].inside(), [&] { descend(slice, d + 1); }, [&] { clear(slice); });
    });
  };
  // Planes are read a few at a time, so that the hardware can follow each as a stream.
  const bool is_planar = conv.x.fastest(box.extents) != dim::channel;
  const int64_t together = !is_planar ? box.extents[dim::channel] : site_.target.vector_bytes / conv.element_bytes();
  tiles(builder, box[dim::channel], together,
        [&](const Span& channels) { descend(box.with(dim::channel, channels), first_axis); });
}

}  // namespace cj::conv
