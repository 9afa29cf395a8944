// Merged phases have as many taps as the longest, so zeros fill the others. Such a zero adds nothing for a finite
// input, but would turn an infinity or a NaN outside the phase's window into a NaN. Rows where that may have happened
// are summed again without the filler. Winograd's leaf counts on that, and marks some of its patches with NaN.
#include "templates/blocks/contraction.h"
#include "templates/conv/solvers/solvers.h"

namespace cj::conv {
namespace {

class Redo {
 public:
  Redo(const Context& context, const Tensor& is_real)
      : context_(context),
        builder_(context.builder),
        conv_(context.conv),
        across_(conv_.window[dim::width]),
        is_real_(is_real),
        type_(vector_for(context.target, conv_.scalar, conv_.filters())),
        width_(std::min<int64_t>(round_up(conv_.filters(), type_.lanes), 2 * type_.lanes)),
        columns_(std::max(across_.input + across_.pad, across_.output) + across_.kernel),
        totals_(builder_.task_scratch("row", conv_.scalar, columns_ * width_)) {}

  void if_not_finite(const Box& row) const {
    const bool is_one_run = conv_.y.step(dim::channel) == 1;
    const int64_t run = row.extents[dim::width] * (is_one_run ? conv_.filters() : 1);
    const Type type = vector_for(context_.target, conv_.scalar, run);
    const Value zeros = builder_.constant(type, 0);
    builder_.loop(is_one_run ? 1 : conv_.filters(), [&](const Index& filter) {
      tiles(builder_, {0, run}, type.lanes, [&](const Span& part) {
        const Address first = context_.y.at(moved(row.origin, dim::channel, filter)) + part.begin;
        builder_.assign(zeros, zeros + builder_.load(type, first, part.size) * 0);
      });
    });
    builder_.store(sum_of_lanes(zeros), totals_, 1);
    // A NaN is fetched as the least number.
    builder_.guard(builder_.fetch(totals_, {-1, 0}), {-1, -1}, [&] {
      tiles(builder_, row[dim::channel], width_, [&](const Span& filters) { redo(row.with(dim::channel, filters)); });
    });
  }

 private:
  /// With room before the row and after it, for the products that fall outside.
  Address total_of(const Index& output) const { return totals_ + (output + across_.kernel) * width_; }

  void redo(const Box& row) const {
    builder_.loop(columns_ * width_ / type_.lanes,
                  [&](const Index& i) { builder_.store(builder_.constant(type_, 0), totals_ + i * type_.lanes); });
    const Extents& w = conv_.w.extents;
    grid_of({1, 1, w[2], w[3], w[4]}, {1, 1, 1, 1, 1}, 1).for_each_box(builder_, 0, [&](const Grid::Spans& at) {
      Point x{row.origin[dim::batch]}, weight{row.origin[dim::channel]};
      for (int d = first_axis; d < rank; ++d) weight[d] = conv_.tap(d, at[d].begin);
      for (const int d : {dim::depth, dim::height}) x[d] = conv_.window[d].position(row.origin[d], at[d].begin);
      builder_.guard(context_.x.covers(x),
                     [&] { add_tap(x, weight, row.extents[dim::channel], at[dim::width].begin); });
    });
    const Layout layout{row.extents, {0, 1, 0, 0, width_}};
    copy_box(context_.target, conv_.scalar, Tensor{&builder_, total_of(0), layout}.placed_at(row.origin), row,
             context_.y);
  }

  /// Goes by the columns of x, so that none is in the padding.
  void add_tap(const Point& x, const Point& weight, int64_t filters, const Index& kw) const {
    const int64_t vectors = ceil_divide(filters, type_.lanes);
    const auto load = [&](const Address& first, int64_t v) {
      return builder_.load(type_, first + v * type_.lanes, std::min<int64_t>(type_.lanes, filters - v * type_.lanes));
    };
    even_tiles(
        builder_, {0, across_.input}, std::min<int64_t>((context_.target.vector_registers - 2) / vectors - 1, 12),
        [&](const Span& columns) {
          const RegisterTile sums(builder_, type_, columns.size, vectors);
          sums.reduce(conv_.channels(), {}, [&](const Index& channel) {
            std::vector<Value> weights(vectors);
            for (int64_t v = 0; v < vectors; ++v)
              weights[v] = load(context_.w.at(moved(weight, dim::channel, channel)), v);
            for (int64_t i = 0; i < columns.size; ++i)
              sums.add_products(i, context_.x.at(moved(moved(x, dim::channel, channel), dim::width, columns.begin + i)),
                                weights);
          });
          for (int64_t i = 0; i < columns.size * vectors; ++i) {
            const Address place = total_of(columns.begin + i / vectors + across_.pad - kw) + i % vectors * type_.lanes;
            const Value total = builder_.load(type_, place), is_real = load(is_real_.at(weight), i % vectors);
            builder_.store(select_equal(is_real, like(is_real, 0), total, total + sums.all()[i]), place);
          }
        });
  }

  const Context& context_;
  Builder& builder_;
  const Convolution& conv_;
  const Axis& across_;
  const Tensor& is_real_;
  Type type_;
  int64_t width_, columns_;
  Address totals_;  // `width_` filters for each column
};

}  // namespace

void redo_without_filler(const Context& context, const Tensor& is_real, int64_t tasks) {
  const Extents& y = context.conv.y.extents;
  const Grid rows = grid_of(y, {1, y[dim::channel], 1, 1, y[dim::width]}, tasks);
  rows.drive(context.builder, "redo_without_filler", ir::Phase::run,
             [&] { return [redo = Redo(context, is_real)](const Grid::Spans& at) { redo.if_not_finite(Box(at)); }; });
}

}  // namespace cj::conv
