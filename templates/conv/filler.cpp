#include "templates/conv/filler.h"

#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"

namespace cj::conv {
namespace {

class Redo {
 public:
  Redo(const Site& site, const Tensor& is_real)
      : site_(site),
        builder_(site.builder),
        conv_(site.conv),
        across_(conv_.window[dim::width]),
        is_real_(is_real),
        type_(vector_for(site.target, conv_.scalar, conv_.filters())),
        columns_(std::max(across_.input + across_.pad, across_.output) + across_.kernel),
        totals_(builder_.task_scratch("row", conv_.scalar, columns_ * type_.lanes)) {}

  void if_not_finite(const Box& row) const {
    const bool is_one_run = conv_.y.step(dim::channel) == 1;
    const int64_t run = row.extents[dim::width] * (is_one_run ? conv_.filters() : 1);
    const Type type = vector_for(site_.target, conv_.scalar, run);
    const Value zeros = builder_.constant(type, 0);
    builder_.loop(is_one_run ? 1 : conv_.filters(), [&](const Index& filter) {
      tiles(builder_, {0, run}, type.lanes, [&](const Span& part) {
        const Address first = site_.y.at(moved(row.origin, dim::channel, filter)) + part.begin;
        builder_.assign(zeros, zeros + builder_.load(type, first, part.size) * 0);
      });
    });
    builder_.store(sum_of_lanes(zeros), totals_, 1);
    // A NaN is fetched as the least number.
    builder_.guard(builder_.fetch(totals_, {-1, 0}), {-1, -1}, [&] {
      tiles(builder_, row[dim::channel], type_.lanes,
            [&](const Span& filters) { redo(row.with(dim::channel, filters)); });
    });
  }

 private:
  /// With room before the row and after it, for the products that fall outside.
  Address total_of(const Index& output) const { return totals_ + (output + across_.kernel) * type_.lanes; }

  void redo(const Box& row) const {
    builder_.loop(columns_,
                  [&](const Index& i) { builder_.store(builder_.constant(type_, 0), totals_ + i * type_.lanes); });
    const Extents& w = conv_.w.extents;
    grid_of({1, 1, w[2], w[3], w[4]}, {1, 1, 1, 1, 1}, 1).for_each_box(builder_, 0, [&](const Grid::Spans& at) {
      Point x{row.origin[dim::batch]}, weight{row.origin[dim::channel]};
      for (int d = first_axis; d < rank; ++d) weight[d] = conv_.tap(d, at[d].begin);
      for (const int d : {dim::depth, dim::height}) x[d] = conv_.window[d].position(row.origin[d], at[d].begin);
      builder_.guard(site_.x.covers(x), [&] { add_tap(x, weight, row.extents[dim::channel], at[dim::width].begin); });
    });
    builder_.loop(across_.output, [&](const Index& column) {
      site_.y.store(builder_.load(type_, total_of(column)),
                    {moved(row.origin, dim::width, column), dim::channel, row.extents[dim::channel]});
    });
  }

  /// Goes by the columns of x, so that none is in the padding.
  void add_tap(const Point& x, const Point& weight, int64_t filters, const Index& kw) const {
    constexpr int64_t most_columns = 12;
    even_tiles(builder_, {0, across_.input}, most_columns, [&](const Span& columns) {
      const RegisterTile sums(builder_, type_, columns.size, 1);
      sums.reduce(conv_.channels(), {}, [&](const Index& channel) {
        const std::vector weights{builder_.load(type_, site_.w.at(moved(weight, dim::channel, channel)), filters)};
        for (int64_t i = 0; i < columns.size; ++i)
          sums.add_products(i, site_.x.at(moved(moved(x, dim::channel, channel), dim::width, columns.begin + i)),
                            weights);
      });
      const Value is_real = builder_.load(type_, is_real_.at(weight), filters);
      for (int64_t i = 0; i < columns.size; ++i) {
        const Address place = total_of(columns.begin + i + across_.pad - kw);
        const Value total = builder_.load(type_, place);
        builder_.store(select_equal(is_real, like(is_real, 0), total, total + sums.sum(i, 0)), place);
      }
    });
  }

  const Site& site_;
  Builder& builder_;
  const Convolution& conv_;
  const Axis& across_;
  const Tensor& is_real_;
  Type type_;
  int64_t columns_;
  Address totals_;  // a vector of filters for each column
};

}  // namespace

void redo_without_filler(const Site& site, const Tensor& is_real, int64_t tasks) {
  const Extents& y = site.conv.y.extents;
  const Grid rows = grid_of(y, {1, y[dim::channel], 1, 1, y[dim::width]}, tasks);
  site.builder.stage("redo_without_filler", ir::Phase::run, rows.tasks(), [&](const Index& task) {
    const Redo redo(site, is_real);
    rows.for_each_box(site.builder, task,
                      [&](const Grid::Spans& at) { redo.if_not_finite(Box(at[0], at[1], at[2], at[3], at[4])); });
  });
}

}  // namespace cj::conv
