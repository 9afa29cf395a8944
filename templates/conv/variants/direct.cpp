#include "templates/conv/variants/direct.h"

namespace cj::conv {

Direct::Direct(const Convolution& conv, const Target& target, const Choice& choice)
    : Leaf("direct", conv, target),
      choice_(choice),
      type_(vector_for(target, conv.scalar, conv.filters())),
      multiplier_(Multiplier::extended(conv.stored, choice.dot ? target.extensions : Extensions::none)
                      .value_or(Multiplier::basic(conv.stored))),
      panels_{conv.groups,
              conv.filters(),
              choice.vectors * type_.lanes,
              std::min(choice.chunk, conv.channels()),
              multiplier_,
              narrow_input(conv, multiplier_).zero},
      chunks_(ceil_divide(conv.channels(), panels_.chunk)),
      filters_(std::min(choice.panels * panels_.width, conv.filters())),
      inputs_(box_extents(conv, conv.channels(), choice.box)),
      outputs_(box_extents(conv, std::min(panels_.width, filters_), choice.box)) {
  grid_ = block_grid(conv, target, 1, filters_, choice.box, Outer(choice.order));
  source_ = {conv.x, conv.window, type_, dim::channel, inputs_, choice.staged != 0};
  if (ir::is_dot(multiplier_.op)) source_.narrow_to(narrow_input(conv, multiplier_));
  sink_ = sink_for(type_, dim::channel, outputs_, chunks_);
}

bool Direct::can_read_in_place() const {
  if (!ir::is_dot(multiplier_.op)) return conv_.x.block == 1;
  return conv_.x.block == 1 && conv_.stored == multiplier_.input && conv_.x.step(dim::channel) == 1 &&
         conv_.channels() % multiplier_.depth() == 0 &&
         (!needs_padding() || std::ranges::none_of(conv_.window, &Axis::is_padded));
}

void Direct::compute(const Task& task, const Index& group, const Box& box, const IfWanted& if_wanted) const {
  const Context& context = task.context;
  Builder& builder = context.builder;
  const Index first_channel = group * conv_.channels();
  const Tensor x =
      task.read(box.with(dim::channel, {first_channel, conv_.channels()})).placed_at({0, Index() - first_channel});
  tiles(builder, box[dim::channel], panels_.width, [&](const Span& filters) {
    const Box written = box.with(dim::channel, {group * conv_.filters() + filters.begin, filters.size});
    tiles(builder, {0, conv_.channels()}, panels_.chunk, [&](const Span& channels) {
      const Address start = task.packed.empty()
                                ? builder.task_scratch("part", panels_.element(conv_), panels_.part_elements(conv_))
                                : panels_.start(context, task.packed[0], group, filters.begin, channels.begin);
      if (task.packed.empty()) panels_.pack_part(context, start, group, filters, channels);
      const Pass pass{x,        panels_.part(context, start, channels.begin),
                      start,    builder.divide(filters.begin - box.origin[dim::channel], panels_.width),
                      channels, written};
      tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
        tiles(builder, box[dim::height], 1, [&](const Span& row) {
          const auto visit = [&](const Span& columns) {
            const Box tile(box[dim::batch], written[dim::channel], plane, row, columns);
            const auto put = [&] {
              const std::vector<Sum> sums = compute_tile(pass, tile);
              task.sink.put(written, sums, builder.divide(channels.begin, panels_.chunk));
            };
            if_wanted ? if_wanted(tile, put) : put();
          };
          even_tiles(builder, box[dim::width], choice_.tile, visit, true);
        });
      });
    });
    task.sink.flush(written);
  });
}

std::vector<Sum> Direct::compute_tile(const Pass& pass, const Box& tile) const {
  Builder& builder = *pass.x.builder;
  const int64_t columns = tile.extents[dim::width];
  const int64_t filters = tile.extents[dim::channel];
  const int64_t vectors = ceil_divide(filters, type_.lanes);
  const RegisterTile sums(builder, type_, columns, vectors, multiplier_, panels_.first_sums(conv_, pass.part));
  const Axis& across = conv_.window[dim::width];
  const auto if_inside = [&](int d, const Index& position, const Builder::Body& body) {
    const bool skips = d == dim::width ? skips_columns() : !needs_padding();
    builder.guard(position, skips ? conv_.window[d].inside() : ir::Range{}, body);
  };
  const int64_t row_terms = across.kernel * pass.channels.size;
  const auto for_each_tap = [&](int d, const std::function<void(const Index&, const Index&)>& body) {
    const Axis& axis = conv_.window[d];
    const int64_t rows = d == dim::depth ? steps_along(conv_.window[dim::height]) : 1;
    const int64_t steps = needs_padding() ? axis.kernel : steps_along(axis);
    sums.loop(steps, rows * row_terms, [&](const Index& step) {
      const Index tap = steps < axis.kernel ? step - axis.position(tile.origin[d], 0) : step;
      const Index position = axis.position(tile.origin[d], tap);
      builder.guard(tap, {0, axis.kernel - 1}, [&] { if_inside(d, position, [&] { body(tap, position); }); });
    });
  };
  for_each_tap(dim::depth, [&](const Index& kd, const Index& plane) {
    for_each_tap(dim::height, [&](const Index& kh, const Index& row) {
      sums.loop(
          across.kernel, pass.channels.size,
          [&](const Index& kw) {
            const Index tap = (kd * conv_.window[dim::height].kernel + kh) * across.kernel + kw;
            sums.reduce(ceil_divide(pass.channels.size, multiplier_.depth()), lookaheads(pass, tile, tap),
                        [&](const Index& step) {
                          const Index channel = pass.channels.begin + step * multiplier_.depth();
                          const std::vector<Value> weights = sums.load_vectors(pass.w.at({0, channel, kd, kh, kw}));
                          for (int64_t i = 0; i < columns; ++i) {
                            const Index column = across.position(tile.origin[dim::width] + i, kw);
                            if_inside(dim::width, column, [&] {
                              sums.add_products(i, pass.x.at({tile.origin[dim::batch], channel, plane, row, column}),
                                                weights);
                            });
                          }
                        });
          },
          true);
    });
  });

  return sums.results([&](int64_t i, int64_t v) -> Lanes {
    const Point first = moved(moved(tile.origin, dim::width, i), dim::channel, v * type_.lanes);
    return {first, dim::channel, std::min<int64_t>(type_.lanes, filters - v * type_.lanes)};
  });
}

/// Each tile of a box fetches its share of the filter's next part.
std::vector<Lookahead> Direct::lookaheads(const Pass& pass, const Box& tile, const Index& tap) const {
  std::vector<Lookahead> all;
  if (choice_.fetch_x) all.push_back(next_inputs(pass, tile));
  if (!choice_.fetch_w) return all;
  Index pixel;
  int64_t pixels = 1;
  for (int d = first_axis; d < rank; ++d) {
    pixel = pixel * pass.box.extents[d] + tile.origin[d] - pass.box.origin[d];
    pixels *= pass.box.extents[d];
  }
  const int64_t part = panels_.width * panels_.chunk * conv_.taps();
  const int64_t per_step = ceil_divide(panels_.width * tile.extents[dim::width], pixels);
  all.push_back({pass.part + panels_.part_elements(conv_) + pixel * (part / pixels) + tap * (panels_.chunk * per_step),
                 per_step * multiplier_.depth()});
  return all;
}

/// Each tile fetches its share of the next box of x, or of what lies just ahead if it is read only once.
Lookahead Direct::next_inputs(const Pass& pass, const Box& tile) const {
  const int64_t columns = pass.box.extents[dim::width], panels = ceil_divide(filters_, panels_.width);
  const int64_t distance = panels * chunks_ == 1
                               ? ceil_divide(8 << 10, conv_.channels() * ir::bytes_of(multiplier_.input)) + choice_.tile
                               : columns;
  const Index first = pass.box.origin[dim::width];
  const Index done = pass.panel * (columns * conv_.channels() / panels) +
                     pass.x.builder->divide(pass.channels.begin, panels_.chunk) * (columns * panels_.chunk / panels) +
                     (tile.origin[dim::width] - first) * ceil_divide(pass.channels.size, panels);
  return {pass.x.at(tile.with(dim::channel, {0}).with(dim::width, {first + distance}).origin) + done,
          ceil_divide(tile.extents[dim::width], panels) * multiplier_.depth()};
}

constinit const Variant direct = Variant::of<Direct>("direct");

}  // namespace cj::conv
