#include "templates/conv/variants/direct_tiles.h"

namespace cj::conv {

void DirectTiles::sweep(const Pass& pass) const {
  Builder& builder = *pass.x.builder;
  const Box& box = pass.box;
  tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
    tiles(builder, box[dim::height], 1, [&](const Span& row) {
      const auto tile = [&](const Span& columns) {
        const Box one(box[dim::batch], box[dim::channel], plane, row, columns);
        const auto compute = [&] { compute_tile(pass, one); };
        pass.if_wanted ? pass.if_wanted(one, compute) : compute();
      };
      even_tiles(builder, box[dim::width], choice_.tile, tile, true);
    });
  });
}

void DirectTiles::compute_tile(const Pass& pass, const Box& tile) const {
  Builder& builder = *pass.x.builder;
  const int64_t columns = tile.extents[dim::width];
  const int64_t filters = tile.extents[dim::channel];
  const int64_t vectors = ceil_divide(filters, type_.lanes);
  const RegisterTile sums(builder, type_, columns, vectors);
  const Axis& across = conv_.window[dim::width];
  const auto if_inside = [&](int d, const Index& position, const Builder::Body& body) {
    builder.guard(position, d != dim::width || skips_columns() ? conv_.window[d].inside() : ir::Range{}, body);
  };
  const int64_t row_terms = across.kernel * pass.channels.size;
  const auto for_each_tap = [&](int d, const std::function<void(const Index&, const Index&)>& body) {
    const int64_t rows = d == dim::depth ? conv_.window[dim::height].kernel : 1;
    sums.loop(conv_.window[d].kernel, rows * row_terms, [&](const Index& tap) {
      const Index position = conv_.window[d].position(tile.origin[d], tap);
      if_inside(d, position, [&] { body(tap, position); });
    });
  };
  for_each_tap(dim::depth, [&](const Index& kd, const Index& plane) {
    for_each_tap(dim::height, [&](const Index& kh, const Index& row) {
      sums.loop(
          across.kernel, pass.channels.size,
          [&](const Index& kw) {
            const Index tap = (kd * conv_.window[dim::height].kernel + kh) * across.kernel + kw;
            sums.reduce(pass.channels.size, lookaheads(pass, tile, tap), [&](const Index& step) {
              const Index channel = pass.channels.begin + step;
              const std::vector<Value> weights = sums.load_vectors(pass.w.at({0, channel, kd, kh, kw}));
              for (int64_t i = 0; i < columns; ++i) {
                const Index column = across.position(tile.origin[dim::width] + i, kw);
                if_inside(dim::width, column, [&] {
                  sums.add_products(i, pass.x.at({tile.origin[dim::batch], channel, plane, row, column}), weights);
                });
              }
            });
          },
          true);
    });
  });

  std::vector<Sum> results;
  for (int64_t i = 0; i < columns; ++i) {
    for (int64_t v = 0; v < vectors; ++v) {
      const Point first = moved(moved(tile.origin, dim::width, i), dim::channel, v * type_.lanes);
      results.push_back(
          {sums.sum(i, v), {first, dim::channel, std::min<int64_t>(type_.lanes, filters - v * type_.lanes)}});
    }
  }
  pass.put(results);
}

/// Each tile of a box fetches its share of the filter's next part.
std::vector<Lookahead> DirectTiles::lookaheads(const Pass& pass, const Box& tile, const Index& tap) const {
  std::vector<Lookahead> all;
  if (choice_.fetch_x) all.push_back(next_inputs(pass, tile));
  if (!choice_.fetch_w) return all;
  Index pixel;
  int64_t pixels = 1;
  for (int d = first_axis; d < rank; ++d) {
    pixel = pixel * pass.box.extents[d] + tile.origin[d] - pass.box.origin[d];
    pixels *= pass.box.extents[d];
  }
  const int64_t part = shape_.width * shape_.chunk * conv_.taps();
  const int64_t per_step = ceil_divide(shape_.width * tile.extents[dim::width], pixels);
  all.push_back({pass.next_part + pixel * (part / pixels) + tap * (shape_.chunk * per_step), per_step});
  return all;
}

/// Each tile fetches its share of the next box of x, or of what lies just ahead if it is read only once.
Lookahead DirectTiles::next_inputs(const Pass& pass, const Box& tile) const {
  const int64_t columns = pass.box.extents[dim::width], panels = ceil_divide(filters_, shape_.width);
  const int64_t distance =
      panels * chunks_ == 1 ? ceil_divide(8 << 10, conv_.channels() * conv_.element_bytes()) + choice_.tile : columns;
  const Index first = pass.box.origin[dim::width];
  const Index done = pass.panel * (columns * conv_.channels() / panels) +
                     pass.x.builder->divide(pass.channels.begin, shape_.chunk) * (columns * shape_.chunk / panels) +
                     (tile.origin[dim::width] - first) * ceil_divide(pass.channels.size, panels);
  return {pass.x.at(tile.with(dim::channel, {0}).with(dim::width, {first + distance}).origin) + done,
          ceil_divide(tile.extents[dim::width], panels)};
}

}  // namespace cj::conv
