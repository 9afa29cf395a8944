#include "templates/conv/panels.h"

namespace cj::conv {

Layout Panels::part_layout(const Convolution& conv) const {
  Extents extents = conv.w.extents;
  extents[dim::batch] = width;
  extents[dim::channel] = chunk;
  return dense_layout(extents, {dim::depth, dim::height, dim::width, dim::channel, dim::batch});
}

void Panels::count(const Tally& tally, const Convolution& conv) const {
  if (conv.is_filter_constant) return;
  const Layout layout = part_layout(conv);
  const double parts = real(groups * ceil_divide(filters, width) * ceil_divide(conv.channels(), chunk));
  const Tally each = tally.step("pack").times(parts / real(tally.target().threads));
  count_copy(each, conv.scalar, conv.w, layout.extents, layout);
  each.meanwhile().fetch(2 * real(layout.span()) * conv.element_bytes(), conv.bytes());
}

Address Panels::pack(const Context& context) const {
  const Grid grid({{groups, 1}, {filters, width}, {context.conv.channels(), chunk}}, context.target.threads);
  const Address memory = context.filter_memory(checked_multiply(grid.boxes(), part_layout(context.conv).span()),
                                               fmt::format("panels {} {} {}", groups, width, chunk));
  grid.drive(context.builder, "pack", context.filter_phase(), [&](const Grid::Spans& at) {
    pack_part(context, start(context, memory, at[0].begin, at[1].begin, at[2].begin), at[0].begin, at[1], at[2]);
  });
  return memory;
}

void Panels::pack_part(const Context& context, const Address& start, const Index& group, const Span& in_group,
                       const Span& channels) const {
  const Tensor part{&context.builder, start, part_layout(context.conv)};
  const Box whole(part.layout.extents);
  if (in_group.size < width || channels.size < chunk) clear_box(context.target, context.conv.scalar, part, whole);
  const Span own{group * filters + in_group.begin, in_group.size};
  copy_box(context.target, context.conv.scalar, context.filters_of(group),
           whole.with(dim::batch, own).with(dim::channel, channels), part.placed_at({own.begin, channels.begin}));
}

Address Panels::start(const Context& context, const Address& memory, const Index& group, const Index& first_filter,
                      const Index& first_channel) const {
  const Index panel = group * ceil_divide(filters, width) + context.builder.divide(first_filter, width);
  const Index number =
      panel * ceil_divide(context.conv.channels(), chunk) + context.builder.divide(first_channel, chunk);
  return memory + number * part_layout(context.conv).span();
}

Tensor Panels::part(const Context& context, const Address& start, const Index& first_channel) const {
  Tensor part{&context.builder, start, part_layout(context.conv)};
  for (int d = first_axis; context.conv.is_flipped && d < rank; ++d) {
    part.base.offset.add(part.layout.extents[d] - 1, part.layout.strides[d]);
    part.layout.strides[d] *= -1;
  }
  return part.placed_at({0, first_channel});
}

}  // namespace cj::conv
