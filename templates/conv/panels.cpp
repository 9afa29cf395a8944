#include "templates/conv/panels.h"

#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

Layout part_layout(const Convolution& conv, const Panels::Shape& shape) {
  Extents extents = conv.w.extents;
  extents[dim::batch] = shape.width;
  extents[dim::channel] = shape.chunk;
  return dense_layout(extents, {dim::depth, dim::height, dim::width, dim::channel, dim::batch});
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
      const Tensor packed{&builder_, start(group.begin, filters.begin, channels.begin), layout_};
      const Box whole(layout_.extents);
      if (filters.size < shape.width || channels.size < shape.chunk)
        clear_box(site.target, site.conv.scalar, packed, whole);
      const Index first = group.begin * shape.filters + filters.begin;
      const Box box = whole.with(dim::batch, {first, filters.size}).with(dim::channel, channels);
      copy_box(site.target, site.conv.scalar, site.filters_of(group.begin), box,
               packed.placed_at({first, channels.begin}));
    });
  });
}

Address Panels::start(const Index& group, const Index& first_filter, const Index& first_channel) const {
  const Index panel = group * ceil_divide(shape_.filters, shape_.width) + builder_.divide(first_filter, shape_.width);
  const Index number = panel * chunks_ + builder_.divide(first_channel, shape_.chunk);
  return memory_ + number * part_elements();
}

Tensor Panels::part(const Index& group, const Index& first_filter, const Index& first_channel) const {
  Tensor tensor{&builder_, start(group, first_filter, first_channel), layout_};
  for (int d = first_axis; is_flipped_ && d < rank; ++d) {
    tensor.base.offset.add(layout_.extents[d] - 1, layout_.strides[d]);
    tensor.layout.strides[d] *= -1;
  }
  return tensor.placed_at({0, first_channel});
}

}  // namespace cj::conv
