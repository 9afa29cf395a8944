#include "templates/conv/gradient/direct.h"

#include "templates/contraction.h"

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

  /// Calls `body` with each pixel of the box for which a tap reads the input, and the position that it reads.
  void for_each_pixel(const Pass& pass, const Point& tap, int64_t sums,
                      const std::function<void(Point, Point)>& body) const {
    Builder& builder = *pass.x.builder;
    const Box& box = pass.visit.pixels;
    const auto inside = [&](int d, const Builder::IndexedBody& next) {
      const auto [begin, end] = conv_.window[d].outputs_inside(builder, box[d], tap[d]);
      builder.loop(begin, end, next);
    };
    inside(dim::depth, [&](const Index& plane) {
      inside(dim::height, [&](const Index& row) {
        const auto visit = [&](const Index& column) {
          const Point pixel{box.origin[dim::batch], 0, plane, row, column};
          Point read = pixel;
          for (int d = first_axis; d < rank; ++d) read[d] = conv_.window[d].position(pixel[d], tap[d]);
          body(pixel, read);
        };
        if (skips_columns()) return inside(dim::width, visit);
        reduce(builder, conv_.scalar, box.extents[dim::width], sums, {},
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
    for_each_pixel(pass, tile.origin, rows * vectors * taps, [&](Point pixel, Point read) {
      pixel[dim::channel] = tile.origin[dim::batch];
      read[dim::channel] = pass.visit.block.groups.begin * conv_.channels() + tile.origin[dim::channel];
      const auto address = [&](bool of_x, int64_t tap, int64_t channel) {
        const Point point = moved(of_x ? read : pixel, dim::channel, channel);
        return of_x ? pass.x.at(moved(point, dim::width, tap * conv_.window[dim::width].dilation)) : pass.y.at(point);
      };
      std::vector<Value> loaded(vectors * vector_taps);
      for (int64_t i = 0; i < std::ssize(loaded); ++i) {
        const int64_t first = i % vectors * type_.lanes;
        loaded[i] = builder.load(type_, address(choice_.swapped != 0, i / vectors, first),
                                 std::min<int64_t>(type_.lanes, tile.extents[along_] - first));
      }
      for (int64_t i = 0; i < rows * row_taps; ++i)
        sums.add_products(i, address(choice_.swapped == 0, i / rows, i % rows), loaded);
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
