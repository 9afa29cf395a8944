#include "templates/conv/variants/planar.h"

namespace cj::conv {

Planar::Planar(const Convolution& conv, const Target& target, const Choice& choice)
    : Leaf("planar", conv, target),
      choice_(choice),
      type_(vector_for(target, conv.scalar, conv.y.extents[dim::width])),
      panels_{conv.groups, conv.filters(), choice.filters, conv.channels()},
      groups_(std::min(choice.groups, conv.groups)),
      filters_(std::min(choice.panels * choice.filters, conv.filters())),
      inputs_(box_extents(conv, groups_ * conv.channels(), choice.box)),
      outputs_(box_extents(conv, groups_ * filters_, choice.box)) {
  grid_ = block_grid(conv, target, groups_, filters_, choice.box, Outer(choice.order));
  source_ = {conv.x, conv.window, type_, dim::width, inputs_, choice.staged != 0};
  sink_ = sink_for(type_, dim::width, outputs_);
  inputs_[dim::width] = round_up(inputs_[dim::width], type_.lanes);
}

void Planar::compute(const Task& task, const Span& groups, const Box& box) const {
  const Context& context = task.context;
  Builder& builder = context.builder;
  const Tensor x = task.read(box.with(dim::channel, {groups.begin * conv_.channels(), groups.size * conv_.channels()}));
  const Span filters = box[dim::channel];
  const Box written =
      box.with(dim::channel, {groups.begin * conv_.filters() + filters.begin, groups.size * filters.size});
  const int64_t tile_columns =
      balanced_size(ceil_divide(box.extents[dim::width], type_.lanes), choice_.vectors) * type_.lanes;
  tiles(builder, groups, 1, [&](const Span& group) {
    tiles(builder, filters, choice_.filters, [&](const Span& panel) {
      Pass pass{x, context.y, panels_.part(context, panels_.start(context, task.packed[0], group.begin, panel.begin)),
                group.begin * conv_.channels()};
      if (choice_.fetch_x) {
        const Index share = builder.divide(panel.begin - filters.begin, choice_.filters) * prefetch_share();
        pass.ahead = context.x.at(moved(box.with(dim::channel, {0}).origin, dim::width, share + inputs_[dim::width]));
      }
      const Span own{group.begin * conv_.filters() + panel.begin, panel.size};
      tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
        even_tiles(builder, box[dim::height], choice_.lines, [&](const Span& lines) {
          tiles(builder, box[dim::width], tile_columns, [&](const Span& columns) {
            task.sink.put(written, compute_tile(pass, Box(box[dim::batch], own, plane, lines, columns)), 0);
          });
        });
      });
    });
  });
  task.sink.flush(written);
}

/// One vector of a tile's columns, moved by a tap.
Value Planar::load_pixels(const Pass& pass, const Box& tile, Point point, int64_t vector, const Index& kw) const {
  const Index first = tile.origin[dim::width] + vector * type_.lanes;
  point[dim::width] = source_.column(*pass.x.builder, first, kw);
  const int64_t count =
      choice_.staged ? type_.lanes : std::min<int64_t>(type_.lanes, tile.extents[dim::width] - vector * type_.lanes);
  return pass.x.builder->load(type_, pass.x.at(point), count);
}

std::vector<Sum> Planar::compute_tile(const Pass& pass, const Box& tile) const {
  Builder& builder = *pass.x.builder;
  const auto [images, filters, planes, lines, columns] = tile.extents;
  const int64_t vectors = ceil_divide(columns, type_.lanes);
  const auto start_of = [&](int64_t filter, int64_t line) {
    return moved(moved(tile.origin, dim::channel, filter), dim::height, line);
  };
  for (int64_t row = 0; choice_.fetch_y && row < filters * lines; ++row) {
    const int64_t line = line_elements(conv_.scalar);
    for (int64_t i = 0; i < columns; i += line)
      builder.prefetch(pass.y.at(start_of(row / lines, row % lines)) + (i + 8 * line), 2);
  }
  const RegisterTile sums(builder, type_, filters * lines, vectors);
  const Axis& across = conv_.window[dim::width];
  constexpr int64_t most_unrolled_taps = 7;
  const bool unroll = across.kernel <= most_unrolled_taps && (across.stride > 1 || conv_.channels() == 1);
  const int64_t rows = conv_.window[dim::height].kernel, together = lines == 1 ? 1 : rows;
  const int64_t tap_terms = together * conv_.channels();
  const auto add_taps = [&](const Point& tap) {
    if (lines == 1) return add_tap(pass, tile, sums, tap);
    sums.loop(conv_.channels(), rows,
              [&](const Index& channel) { add_column(pass, tile, sums, moved(tap, dim::channel, channel)); });
  };
  sums.loop(conv_.window[dim::depth].kernel, rows * across.kernel * conv_.channels(), [&](const Index& kd) {
    sums.loop(rows / together, across.kernel * tap_terms, [&](const Index& kh) {
      add_in_parts(sums.all(), across.kernel, tap_terms, [&](const Span& part) {
        repeat(builder, part.size, unroll, [&](const Index& i) { add_taps({0, 0, kd, kh, part.begin + i}); });
      });
    });
  });

  return sums.results([&](int64_t row, int64_t v) -> Lanes {
    const Point first = moved(start_of(row / lines, row % lines), dim::width, v * type_.lanes);
    return {first, dim::width, std::min<int64_t>(type_.lanes, columns - v * type_.lanes)};
  });
}

/// The first row of x that a tile reads for a weight.
Point Planar::row_for(const Pass& pass, const Box& tile, const Point& weight) const {
  const auto position = [&](int d) { return conv_.window[d].position(tile.origin[d], weight[d]); };
  return {tile.origin[dim::batch], pass.first_channel + weight[dim::channel], position(dim::depth),
          position(dim::height)};
}

/// For a tile of one line: one tap in every channel.
void Planar::add_tap(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& tap) const {
  const int64_t filters = tile.extents[dim::channel];
  std::vector<Value> pixels(ceil_divide(tile.extents[dim::width], type_.lanes));
  sums.reduce(conv_.channels(), {}, [&](const Index& channel) {
    const Point weight = moved(tap, dim::channel, channel);
    for (int64_t i = 0; pass.ahead && i < prefetch_share(); i += line_elements(conv_.scalar)) {
      pass.x.builder->prefetch(*pass.ahead + (pass.first_channel + channel) * conv_.x.strides[dim::channel] + i, 2);
    }
    for (int64_t v = 0; v < std::ssize(pixels); ++v)
      pixels[v] = load_pixels(pass, tile, row_for(pass, tile, weight), v, tap[dim::width]);
    for (int64_t filter = 0; filter < filters; ++filter) sums.add_products(filter, pass.w.at(weight) + filter, pixels);
  });
}

/// For a tile of several lines: one column of the kernel in one channel.
void Planar::add_column(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& top) const {
  Builder& builder = *pass.x.builder;
  const Axis& down = conv_.window[dim::height];
  const auto [images, filters, planes, lines, columns] = tile.extents;
  std::vector<Value> weights;
  weights.reserve(down.kernel * filters);
  for (int64_t i = 0; i < down.kernel * filters; ++i) {
    weights.push_back(builder.broadcast(type_, pass.w.at(moved(top, dim::height, i / filters)) + i % filters));
  }
  for (const auto& [offset, uses] : shared_inputs(down, lines, down.kernel)) {
    for (int64_t v = 0; v * type_.lanes < columns; ++v) {
      const Value pixels =
          load_pixels(pass, tile, moved(row_for(pass, tile, top), dim::height, offset), v, top[dim::width]);
      for (const auto& [line, kh] : uses) {
        for (int64_t filter = 0; filter < filters; ++filter)
          builder.accumulate(sums.sum(filter * lines + line, v), weights[kh * filters + filter], pixels);
      }
    }
  }
}

constinit const Variant planar = Variant::of<Planar>("planar");

}  // namespace cj::conv
