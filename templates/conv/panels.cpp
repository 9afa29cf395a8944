#include "templates/conv/panels.h"

namespace cj::conv {

Layout Panels::part_layout(const Convolution& conv) const {
  Extents extents = conv.w.extents;
  extents[dim::batch] = width;
  extents[dim::channel] = chunk;
  return dense_layout(extents, {dim::depth, dim::height, dim::width, dim::channel, dim::batch}, multiplier.depth());
}

std::optional<Address> Panels::first_sums(const Convolution& conv, const Address& start) const {
  return zero != 0 ? std::optional(start + part_layout(conv).span()) : std::nullopt;
}

void Panels::count(const Tally& tally, const Convolution& conv) const {
  if (conv.is_filter_constant) return;
  const Layout layout = Panels{groups, filters, width, chunk}.part_layout(conv);
  const double parts = real(groups * ceil_divide(filters, width) * ceil_divide(conv.channels(), chunk));
  const Tally each = tally.step("pack").times(parts / real(tally.target().threads));
  count_copy(each, conv.scalar, conv.w, layout.extents, layout);
  if (ir::is_dot(multiplier.op)) each.issue(3 * real(layout.span()) * 4 / tally.target().vector_bytes, 0);
  each.meanwhile().fetch(2 * real(layout.span()) * conv.element_bytes(), conv.bytes());
}

Address Panels::pack(const Context& context) const {
  const Grid grid({{groups, 1}, {filters, width}, {context.conv.channels(), chunk}}, context.target.threads);
  std::string arrangement = fmt::format("panels {} {} {}", groups, width, chunk);
  if (ir::is_dot(multiplier.op)) arrangement += fmt::format(" in words of {} for {}", multiplier.depth(), zero);
  const Address memory = context.filter_memory(checked_multiply(grid.boxes(), part_elements(context.conv)), arrangement,
                                               element(context.conv));
  grid.drive(context.builder, "pack", context.filter_phase(), [&](const Grid::Spans& at) {
    pack_part(context, start(context, memory, at[0].begin, at[1].begin, at[2].begin), at[0].begin, at[1], at[2]);
  });
  return memory;
}

void Panels::pack_part(const Context& context, const Address& start, const Index& group, const Span& in_group,
                       const Span& channels) const {
  const bool is_dot = ir::is_dot(multiplier.op);
  const Layout layout = Panels{groups, filters, width, round_up(chunk, multiplier.depth())}.part_layout(context.conv);
  const Tensor part = is_dot ? task_buffer(context.builder, "plain_part", context.conv.scalar, layout)
                             : Tensor{&context.builder, start, layout};
  const Box whole(layout.extents);
  if (in_group.size < width || channels.size < layout.extents[dim::channel])
    clear_box(context.target, context.conv.scalar, part, whole);
  const Span own{group * filters + in_group.begin, in_group.size};
  copy_box(context.target, context.conv.scalar, context.filters_of(group),
           whole.with(dim::batch, own).with(dim::channel, channels), part.placed_at({own.begin, channels.begin}));
  if (is_dot) interleave(context, part, start);
}

void Panels::interleave(const Context& context, const Tensor& plain, const Address& start) const {
  Builder& builder = context.builder;
  const int depth = multiplier.depth(), bits = 32 / depth;
  const Type words = vector_for(context.target, ir::Scalar::u32, width);
  tiles(builder, {0, width}, words.lanes, [&](const Span& lanes) {
    const Value total = builder.constant(words, 0);
    builder.loop(plain.layout.span() / (width * depth), [&](const Index& step) {
      Value word;
      for (int i = 0; i < depth; ++i) {
        const Value weights =
            builder.load_raw(words.lanes, plain.base + (step * depth + i) * width + lanes.begin, lanes.size);
        builder.assign(total, total + weights);
        // A bf16 is the upper half of an f32.
        const Value low = context.conv.is_integer() ? weights & real((1 << bits) - 1) : weights >> bits;
        word = i == 0 ? low : word ^ (low << i * bits);
      }
      builder.store_raw(word, start + (step * width + lanes.begin) * depth, lanes.size);
    });
    if (const std::optional<Address> sums = first_sums(context.conv, start))
      builder.store_raw(total * real(-zero), *sums + lanes.begin * depth, lanes.size);
  });
}

Address Panels::start(const Context& context, const Address& memory, const Index& group, const Index& first_filter,
                      const Index& first_channel) const {
  const Index panel = group * ceil_divide(filters, width) + context.builder.divide(first_filter, width);
  const Index number =
      panel * ceil_divide(context.conv.channels(), chunk) + context.builder.divide(first_channel, chunk);
  return memory + number * part_elements(context.conv);
}

Tensor Panels::part(const Context& context, const Address& start, const Index& first_channel) const {
  Tensor part{&context.builder, start, part_layout(context.conv)};
  for (int d = first_axis; context.conv.is_flipped && d < rank; ++d) {
    part.base.offset.add(part.layout.extents[d] - 1, part.layout.strides[d]);
    part.layout.strides[d] *= -1;
  }
  part.base.offset.add(context.builder.divide(first_channel, multiplier.depth()), -part.layout.strides[dim::channel]);
  return part;
}

}  // namespace cj::conv
