#include "templates/conv/panels.h"

#include "templates/blocks/copy.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

Layout part_layout(const Convolution& conv, const Panels::Shape& shape) {
  Extents extents = conv.w.extents;
  extents[dim::batch] = shape.width;
  extents[dim::channel] = shape.chunk;
  return dense_layout(extents, {dim::depth, dim::height, dim::width, dim::channel, dim::batch});
}

void pack_part(const Site& site, const Tensor& part, const Index& group, const Span& filters, const Span& channels) {
  const Box whole(part.layout.extents);
  if (filters.size < whole.extents[dim::batch] || channels.size < whole.extents[dim::channel])
    clear_box(site.target, site.conv.scalar, part, whole);
  copy_box(site.target, site.conv.scalar, site.filters_of(group),
           whole.with(dim::batch, filters).with(dim::channel, channels),
           part.placed_at({filters.begin, channels.begin}));
}

/// With its taps in the order of the window, and its channels numbered as in w.
Tensor as_tiles_read_it(Tensor part, bool is_flipped, const Index& first_channel) {
  for (int d = first_axis; is_flipped && d < rank; ++d) {
    part.base.offset.add(part.layout.extents[d] - 1, part.layout.strides[d]);
    part.layout.strides[d] *= -1;
  }
  return part.placed_at({0, first_channel});
}

}  // namespace

double Panels::cycles(const Convolution& conv, const Target& target, const Shape& shape) {
  if (conv.is_filter_constant) return 0;
  const Layout layout = part_layout(conv, shape);
  const double parts =
      real(shape.groups * ceil_divide(shape.filters, shape.width) * ceil_divide(conv.channels(), shape.chunk));
  const double bytes = 2 * parts * real(layout.span()) * conv.element_bytes();
  const double copying = parts * copy_cycles(target, conv.scalar, conv.w, layout.extents, layout);
  return overlapped(copying, fetch_cycles(target, bytes, conv.bytes())) / real(target.threads);
}

Panels::Panels(const Site& site, const Shape& shape)
    : builder_(site.builder),
      is_flipped_(site.conv.is_flipped),
      shape_(shape),
      chunks_(ceil_divide(site.conv.channels(), shape.chunk)),
      layout_(part_layout(site.conv, shape)) {
  const Grid grid({{shape.groups, 1}, {shape.filters, shape.width}, {site.conv.channels(), shape.chunk}},
                  site.target.threads);
  memory_ = site.filter_memory(checked_multiply(grid.boxes(), part_elements()),
                               fmt::format("panels {} {} {}", shape.groups, shape.width, shape.chunk));
  builder_.stage("pack", site.filter_phase(), grid.tasks(), [&](const Index& task) {
    grid.for_each_box(builder_, task, [&](const Grid::Spans& spans) {
      const Span &group = spans[0], &filters = spans[1], &channels = spans[2];
      pack_part(site, {&builder_, start(group.begin, filters.begin, channels.begin), layout_}, group.begin,
                {group.begin * shape.filters + filters.begin, filters.size}, channels);
    });
  });
}

Address Panels::start(const Index& group, const Index& first_filter, const Index& first_channel) const {
  const Index panel = group * ceil_divide(shape_.filters, shape_.width) + builder_.divide(first_filter, shape_.width);
  const Index number = panel * chunks_ + builder_.divide(first_channel, shape_.chunk);
  return memory_ + number * part_elements();
}

Tensor Panels::part(const Index& group, const Index& first_filter, const Index& first_channel) const {
  return as_tiles_read_it({&builder_, start(group, first_filter, first_channel), layout_}, is_flipped_, first_channel);
}

Tensor Panels::packed_now(const Site& site, const Shape& shape, const Index& group, const Span& filters,
                          const Span& channels) {
  const Layout layout = part_layout(site.conv, shape);
  const Tensor part{&site.builder, site.builder.task_scratch("part", site.conv.scalar, layout.span()), layout};
  pack_part(site, part, group, {group * shape.filters + filters.begin, filters.size}, channels);
  return as_tiles_read_it(part, site.conv.is_flipped, channels.begin);
}

}  // namespace cj::conv
