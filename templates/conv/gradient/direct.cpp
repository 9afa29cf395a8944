#include "templates/conv/gradient/direct.h"

#include "templates/blocks/contraction.h"

namespace cj::conv::gradient {
namespace {

class Writer : Direct {
 public:
  explicit Writer(const Direct& plan) : Direct(plan) {}

  void write(const Site& site) const {
    const Reduction::Staging staging{dim::channel, choice_.x_staged ? std::optional(inputs_) : std::nullopt,
                                     choice_.y_staged ? std::optional(outputs_) : std::nullopt};
    const auto finish = [&](const Box& weights, const Tensor& sums) {
      copy_box(target_, conv_.scalar, sums, weights, site.w, conv_.accumulate);
    };
    reduction_.write(site, "direct", sums_layout(), staging, [&](const Pass& pass) { sweep(pass); }, finish);
  }

 private:
  void sweep(const Pass& pass) const {
    Builder& builder = *pass.x.builder;
    const Box all = pass.visit.block.of_w(conv_);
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
  Address operand(const Pass& pass, const Box& tile, Point pixel, bool of_x, int64_t tap, int64_t channel) const {
    if (!of_x) return pass.y.at(moved(pixel, dim::channel, tile.origin[dim::batch] + channel));
    const Point weight = moved(moved(tile.origin, dim::width, tap), dim::channel, channel);
    pixel[dim::channel] = pass.visit.block.groups.begin * conv_.channels() + weight[dim::channel];
    for (int d = first_axis; d < rank; ++d) pixel[d] = conv_.window[d].position(pixel[d], weight[d]);
    return pass.x.at(pixel);
  }

  /// A pointwise tile leaves its planes before hardware has begun to fetch ahead, so it fetches those of the next
  /// tile. The gain has been measured only with 16 registers.
  std::vector<Lookahead> next_planes(const Pass& pass, const Box& tile, const Point& first) const {
    const Layout& layout = (choice_.swapped ? pass.y : pass.x).layout;
    if (conv_.taps() > 1 || layout.is_contiguous(dim::channel) || target_.vector_registers > 16) return {};
    const int64_t rows = tile.extents[1 - along_];
    std::vector<Lookahead> planes;
    for (int64_t row = rows; row < 2 * rows; ++row)
      planes.push_back({operand(pass, tile, first, choice_.swapped == 0, 0, row), layout.strides[dim::width], 1});
    return planes;
  }

  /// Calls `body` with each pixel of the box for which the tile's first tap reads the input.
  void for_each_pixel(const Pass& pass, const Box& tile, int64_t sums,
                      const std::function<void(const Point&)>& body) const {
    Builder& builder = *pass.x.builder;
    const Box& box = pass.visit.pixels;
    const auto inside = [&](int d, const Builder::IndexedBody& next) {
      const auto [begin, end] = outputs_inside(builder, conv_.window[d], box[d], tile.origin[d]);
      builder.loop(begin, end, next);
    };
    inside(dim::depth, [&](const Index& plane) {
      inside(dim::height, [&](const Index& row) {
        const auto pixel_at = [&](const Index& column) { return Point{box.origin[dim::batch], 0, plane, row, column}; };
        const auto visit = [&](const Index& column) { body(pixel_at(column)); };
        if (skips_columns()) return inside(dim::width, visit);
        reduce(builder, conv_.scalar, box.extents[dim::width], sums,
               next_planes(pass, tile, pixel_at(box.origin[dim::width])),
               [&](const Index& step) { visit(box.origin[dim::width] + step); });
      });
    });
  }

  /// `tile` is a box of w.
  void compute_tile(const Pass& pass, const Box& tile) const {
    Builder& builder = *pass.x.builder;
    const int64_t taps = tile.extents[dim::width], rows = tile.extents[1 - along_];
    const int64_t vectors = ceil_divide(tile.extents[along_], type_.lanes);
    // The taps go with x.
    const int64_t vector_taps = choice_.swapped ? taps : 1, row_taps = taps / vector_taps;
    const RegisterTile sums(builder, type_, rows * row_taps, vectors * vector_taps);
    for_each_pixel(pass, tile, rows * vectors * taps, [&](const Point& pixel) {
      std::vector<Value> loaded(vectors * vector_taps);
      for (int64_t i = 0; i < std::ssize(loaded); ++i) {
        const int64_t first = i % vectors * type_.lanes;
        loaded[i] = builder.load(type_, operand(pass, tile, pixel, choice_.swapped != 0, i / vectors, first),
                                 std::min<int64_t>(type_.lanes, tile.extents[along_] - first));
      }
      for (int64_t i = 0; i < rows * row_taps; ++i)
        sums.add_products(i, operand(pass, tile, pixel, choice_.swapped == 0, i / rows, i % rows), loaded);
    });

    std::vector<std::pair<Value, Address>> terms;
    for (int64_t i = 0; i < rows * row_taps; ++i) {
      for (int64_t j = 0; j < vectors * vector_taps; ++j) {
        const Point first = moved(moved(tile.origin, 1 - along_, i % rows), along_, j % vectors * type_.lanes);
        terms.emplace_back(sums.sum(i, j), pass.sums.at(moved(first, dim::width, i / rows + j / vectors)));
      }
    }
    pass.visit.add(terms);
  }
};

}  // namespace

void Direct::build(const Site& site) const { Writer(*this).write(site); }

constinit const Variant direct = Variant::of<Direct>("direct");

}  // namespace cj::conv::gradient
