#include "templates/conv/winograd/fallback.h"

namespace cj::conv {
namespace {

/// The layout of the filter must not depend on the box, so that kernels for other shapes can share it.
Direct::Choice choice_for(const Convolution& conv, const Target& target, const Pixels& box, int64_t vectors) {
  constexpr int64_t most_columns = 14;
  if (vectors % 2 == 0) vectors = 2;  // wide tiles read the least of the filter
  const int64_t columns = std::min(box.columns, conv.y.extents[dim::width]);
  const int64_t line = cache_line_bytes / conv.element_bytes();
  const int64_t chunk = std::max<int64_t>(most_terms_in_part(conv.scalar) / conv.taps() / line, 1) * line;
  return {
      .tile = balanced_size(columns, std::min(max_tile_rows(target, vectors), most_columns)),
      .vectors = vectors,
      .chunk = balanced_size(conv.channels(), std::min(chunk, 16 * line), line),
      .panels = 1,
      .box = box,
      .staged = 1,
      .fetch_w = conv.is_filter_constant && volume(conv.w.extents) * conv.element_bytes() > real(target.l2_bytes) / 2};
}

}  // namespace

Fallback::Fallback(const Site& site, const Patches& patches, const Pixels& box, int64_t vectors, int64_t block)
    : DirectTiles({site.conv, site.target, choice_for(site.conv, site.target, box, vectors)}),
      site_(site),
      patches_(patches),
      block_(block) {
  if (conv_.is_filter_constant) panels_.emplace(site, shape_);
}

Fallback::Memory Fallback::allocate() const {
  Extents box = outputs_;
  box[dim::channel] = block_;
  const Layout layout = dense_layout(box, channels_last);
  return {{site_, dim::channel, inputs_},
          {&site_.builder, site_.builder.task_scratch("plain_sums", conv_.scalar, layout.span()), layout}};
}

void Fallback::compute(const Memory& memory, const PatchGuard& guard, const Tensor& x, const Index& group,
                       const Box& box) const {
  Builder& builder = site_.builder;
  const Tensor buffer = memory.sums.placed_at(box.origin);
  const auto if_suspect = [&](const Box& tile, const Builder::Body& compute) {
    const Point last = moved(tile.origin, dim::width, tile.extents[dim::width] - 1);
    const Index first_patch = patches_.number_of(builder, box, tile.origin);
    builder.guard(guard.suspects(first_patch, patches_.number_of(builder, box, last)), {.min = 1}, compute);
  };
  tiles(builder, box[dim::channel], shape_.width, [&](const Span& filters) {
    tiles(builder, {0, conv_.channels()}, shape_.chunk, [&](const Span& channels) {
      const auto put = [&](const std::vector<Sum>& sums) {
        add_earlier_chunks(buffer, sums, builder.divide(channels.begin, shape_.chunk));
        for (const auto& [value, lanes] : sums) builder.store(value, buffer.at(lanes.first));
      };
      sweep({.x = x.placed_at({0, Index() - group * conv_.channels()}),
             .w = panels_ ? panels_->part(group, filters.begin, channels.begin)
                          : Panels::packed_now(site_, shape_, group, filters, channels),
             .next_part =
                 panels_ ? panels_->start(group, filters.begin, channels.begin) + panels_->part_elements() : Address(),
             .channels = channels,
             .box = box.with(dim::channel, filters),
             .put = put,
             .if_wanted = if_suspect});
    });
  });
}

}  // namespace cj::conv
