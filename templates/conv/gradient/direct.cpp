#include "templates/conv/gradient/direct.h"

namespace cj::conv::gradient {

Direct::Direct(const Convolution& conv, const Target& target, const Choice& choice)
    : ProductLeaf("direct", conv, target,
                  {1, std::min(choice.filters, conv.filters()), std::min(choice.channels, conv.channels()), choice.box,
                   choice.parts}),
      choice_(choice),
      along_(choice.swapped ? dim::channel : dim::batch),
      type_(vector_for(target, conv.scalar, choice.swapped ? conv.channels() : conv.filters())),
      multiplier_(
          Multiplier::extended(conv.stored, choice.dot ? target.extensions : Extensions::none).value_or(Multiplier{})) {
  x_ = {conv.x, conv.window, type_, dim::channel, inputs_, choice.x_staged != 0};
  y_ = {conv.y, pointwise_window(conv.y.extents), type_, dim::channel, outputs_, choice.y_staged != 0};
  if (!choice.dot) return;
  for (Source* source : {&x_, &y_}) source->narrow_to({conv.stored, conv.stored, 0, 0});
}

std::function<void(const Leaf::Visit&)> Direct::open(const Context& context, const Source::Read& x,
                                                     const Source::Read& y) const {
  if (!choice_.dot) return ProductLeaf::open(context, x, y);
  const Source::Read pairs_of_x = pairs_of(x_).open(context.builder, target_, x);
  return ProductLeaf::open(context, pairs_of_x, pairs_of(y_).open(context.builder, target_, y));
}

std::function<void(const Leaf::Block&)> Direct::open_finish(const Context& context) const {
  return [&](const Block& block) {
    const Tensor sums{&context.builder, block.sums, sums_layout()};
    context.result.finish(target_, conv_.scalar, sums.placed_at(block.weights.origin), block.weights);
  };
}

void Direct::sweep(const Pass& pass) const {
  Builder& builder = *pass.x.builder;
  const Box all = pass.visit.weights;
  tiles(builder, all[along_], choice_.vectors * type_.lanes, [&](const Span& panel) {
    tiles(builder, all[dim::depth], 1, [&](const Span& kd) {
      tiles(builder, all[dim::height], 1, [&](const Span& kh) {
        even_tiles(builder, all[dim::width], choice_.taps, [&](const Span& kw) {
          even_tiles(builder, all[1 - along_], choice_.tile, [&](const Span& rows) {
            compute_tile(pass, choice_.swapped ? Box(rows, panel, kd, kh, kw) : Box(panel, rows, kd, kh, kw));
          });
        });
      });
    });
  });
}

/// What a pixel reads of x or y. The tap and the channel count from the tile's first.
Address Direct::operand(const Pass& pass, const Box& tile, Point pixel, bool of_x, int64_t tap, int64_t channel) const {
  if (!of_x) return pass.y.at(moved(pixel, dim::channel, tile.origin[dim::batch] + channel));
  const Point weight = moved(moved(tile.origin, dim::width, tap), dim::channel, channel);
  pixel[dim::channel] = pass.visit.groups.begin * conv_.channels() + weight[dim::channel];
  for (int d = first_axis; d < rank; ++d) pixel[d] = conv_.window[d].position(pixel[d], weight[d]);
  return pass.x.at(pixel);
}

/// A pointwise tile leaves its planes before hardware has begun to prefetch, so it fetches those of the next
/// tile. The gain has been measured only with 16 registers.
std::vector<Lookahead> Direct::next_planes(const Pass& pass, const Box& tile, const Point& first) const {
  const Layout& layout = (choice_.swapped ? pass.y : pass.x).layout;
  const bool has_planes =
      !layout.is_contiguous(dim::channel) && layout.strides[dim::width] <= line_elements(conv_.scalar);
  if (choice_.dot || conv_.taps() > 1 || !has_planes || target_.vector_registers > 16) return {};
  const int64_t rows = tile.extents[1 - along_];
  std::vector<Lookahead> planes;
  for (int64_t row = rows; row < 2 * rows; ++row)
    planes.push_back({operand(pass, tile, first, choice_.swapped == 0, 0, row), layout.strides[dim::width], 1});
  return planes;
}

/// Calls `body` with each pixel of the box for which the tile's first tap reads the input, or with each pair.
void Direct::for_each_pixel(const Pass& pass, const Box& tile, int64_t sums,
                            const std::function<void(const Point&, bool)>& body) const {
  Builder& builder = *pass.x.builder;
  const Box& box = pass.visit.pixels;
  const auto inside = [&](int d, const Builder::IndexedBody& next) {
    const auto [begin, end] = outputs_inside(builder, conv_.window[d], box[d], tile.origin[d]);
    builder.loop(begin, end, next);
  };
  inside(dim::depth, [&](const Index& plane) {
    inside(dim::height, [&](const Index& row) {
      const auto pixel_at = [&](const Index& column) { return Point{box.origin[dim::batch], 0, plane, row, column}; };
      const auto visit = [&](const Index& column) { body(pixel_at(column), false); };
      if (skips_columns()) return inside(dim::width, visit);
      const int64_t columns = box.extents[dim::width], together = multiplier_.depth();
      reduce(builder, conv_.scalar, columns / together, sums, next_planes(pass, tile, pixel_at(box.origin[dim::width])),
             [&](const Index& step) { visit(box.origin[dim::width] + step * together); });
      if (columns % together != 0) body(pixel_at(box.origin[dim::width] + (columns - 1)), true);
    });
  });
}

/// `tile` is a box of w.
void Direct::compute_tile(const Pass& pass, const Box& tile) const {
  Builder& builder = *pass.x.builder;
  const int64_t taps = tile.extents[dim::width], rows = tile.extents[1 - along_];
  const int64_t vectors = ceil_divide(tile.extents[along_], type_.lanes);
  // The taps go with x.
  const int64_t vector_taps = choice_.swapped ? taps : 1, row_taps = taps / vector_taps;
  const RegisterTile sums(builder, type_, rows * row_taps, vectors * vector_taps, multiplier_);
  for_each_pixel(pass, tile, rows * vectors * taps, [&](const Point& pixel, bool is_unpaired) {
    // The partner of the last input would be multiplied by 0, and may be a NaN.
    const auto used = [&](Value value) { return is_unpaired ? value & 0xffff : value; };
    std::vector<Value> loaded(vectors * vector_taps);
    for (int64_t i = 0; i < std::ssize(loaded); ++i) {
      const int64_t first = i % vectors * type_.lanes;
      loaded[i] = used(sums.load_vector(operand(pass, tile, pixel, choice_.swapped != 0, i / vectors, first),
                                        std::min<int64_t>(type_.lanes, tile.extents[along_] - first)));
    }
    for (int64_t i = 0; i < rows * row_taps; ++i)
      sums.add_products(i, used(sums.broadcast(operand(pass, tile, pixel, choice_.swapped == 0, i / rows, i % rows))),
                        loaded);
  });

  const auto lanes_of = [&](int64_t i, int64_t j) -> Lanes {
    const Point first = moved(moved(tile.origin, 1 - along_, i % rows), along_, j % vectors * type_.lanes);
    return {moved(first, dim::width, i / rows + j / vectors)};
  };
  keep_sums(pass.sums, sums.results(lanes_of), pass.visit.earlier);
}

constinit const Variant direct = Variant::of<Direct>("direct");

}  // namespace cj::conv::gradient
