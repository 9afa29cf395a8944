// The route whose work follows the entries of the source. Each meets, for each tap, a row of the filter and a pixel of
// the anchor, and adds its product with one to the other.
#include "templates/blocks/contraction.h"
#include "templates/conv/sparse/route.h"

namespace cj::conv {
namespace {

/// The most that one element of x or y sums.
int64_t terms_of(const SparseConvolution& sparse, const Convolution& conv) {
  return (sparse.is_anchored_in_y() ? conv.channels() : conv.filters()) * conv.taps();
}

/// Entries come in no order that would allow parts, so long sums are kept in f64.
ir::Scalar scalar_of_sums(const SparseConvolution& sparse, const Convolution& conv) {
  const bool is_long = sparse.conv.result != Result::w && terms_of(sparse, conv) > most_roundings(conv.scalar);
  return is_long ? ir::Scalar::f64 : conv.scalar;
}

class Scatter {
 public:
  Scatter(const SparseConvolution& sparse, const Context& context)
      : context_(context),
        builder_(context.builder),
        conv_(context.conv),
        into_y_(sparse.is_anchored_in_y()),
        into_filter_(sparse.conv.result == Result::w),
        anchor_(into_y_ ? context.y : context.x),
        met_(into_y_ ? conv_.filters() : conv_.channels()),
        type_(vector_for(context.target, scalar_of_sums(sparse, conv_), met_)),
        filter_(into_filter_ ? context.w : context.copy_of_filter(sparse.filter_order())) {
    pixels_ = task_buffer(builder_, "pixels", type_.scalar, dense_layout(anchor_.layout.extents, channels_last));
  }

  void write(const Csr& source, const Box& box) const {
    const Target& target = context_.target;
    const Box all(pixels_.layout.extents);
    const Tensor& sums = into_filter_ ? filter_ : pixels_;
    clear_box(target, type_.scalar, sums, Box(sums.layout.extents));
    if (into_filter_) copy_box(target, conv_.scalar, anchor_, all, pixels_);
    const int64_t places = dense_layout(box.extents, channels_first).span();
    source.for_each_entry(box, [&](const Index& place, const Address& value) {
      Index rest = builder_.min(builder_.max(place, 0), places - 1);  // so that the digits have their ranges
      Point entry;
      for (int d = rank - 1; d >= 0; --d) {
        const Index quotient = builder_.divide(rest, box.extents[d]);
        entry[d] = builder_.modulo(std::exchange(rest, quotient), box.extents[d]);
      }
      add_entry(entry, builder_.broadcast(type_, value));
    });
    if (!into_filter_) context_.result.finish(target, type_.scalar, pixels_, all);
  }

 private:
  void add_entry(const Point& entry, Value value) const {
    const int64_t in_group = into_y_ ? conv_.channels() : conv_.filters();
    const Index first = builder_.divide(entry[dim::channel], in_group) * met_;
    const Point weight =
        into_y_ ? Point{first, builder_.modulo(entry[dim::channel], in_group)} : Point{entry[dim::channel], 0};
    for_each_tap(entry, first_axis, weight, {entry[dim::batch], first}, [&](const Point& tap, const Point& pixel) {
      const Address sums = into_filter_ ? filter_.at(tap) : pixels_.at(pixel),
                    factors = into_filter_ ? pixels_.at(pixel) : filter_.at(tap);
      tiles(builder_, {0, met_}, int64_t{8} * type_.lanes, [&](const Span& run) {
        for (int64_t i = 0; i < run.size; i += type_.lanes) {
          const int64_t count = std::min<int64_t>(type_.lanes, run.size - i);
          const Value sum = builder_.load(type_, sums + run.begin + i, count);
          builder_.accumulate(sum, value, builder_.load(type_, factors + run.begin + i, count));
          builder_.store(sum, sums + run.begin + i, count);
        }
      });
    });
  }

  void for_each_tap(const Point& entry, int d, const Point& weight, const Point& pixel,
                    const std::function<void(const Point&, const Point&)>& body) const {
    if (d == rank) return body(weight, pixel);
    const Axis& axis = conv_.window[d];
    builder_.loop(axis.kernel, [&](const Index& tap) {
      const auto proceed = [&](const Index& position) {
        for_each_tap(entry, d + 1, moved(weight, d, tap), moved(pixel, d, position), body);
      };
      if (!into_y_) {
        const Index position = axis.position(entry[d], tap);
        return builder_.guard(position, axis.inside(), [&] { proceed(position); });
      }
      const Index start = entry[d] - axis.position(0, tap);  // of the window, if there is one
      builder_.guard(start, {0, (axis.output - 1) * axis.stride}, [&] {
        builder_.guard(builder_.modulo(start, axis.stride), {0, 0},
                       [&] { proceed(builder_.divide(start, axis.stride)); });
      });
    });
  }

  const Context& context_;
  Builder& builder_;
  const Convolution& conv_;
  bool into_y_, into_filter_;
  const Tensor& anchor_;
  int64_t met_;  // channels of the anchor, by an entry
  Type type_;
  Tensor filter_, pixels_;
};

}  // namespace

bool can_scatter(const SparseConvolution& sparse, const Convolution& piece) {
  if (piece.result == Result::w) return piece.is_accurate(piece.pixels());
  const int64_t terms = terms_of(sparse, piece);
  return (piece.scalar != ir::Scalar::f64 || terms <= most_roundings(piece.scalar)) && piece.is_accurate(terms);
}

void count_scatter(const Tally& tally, const SparseConvolution& sparse, const Convolution& piece, double entries) {
  const bool into_y = sparse.is_anchored_in_y();
  const Layout& anchor = into_y ? piece.y : piece.x;
  const int64_t met = into_y ? piece.filters() : piece.channels();
  const double bytes = volume(anchor.extents) * piece.element_bytes();
  tally.issue(0, 0, bytes / tally.target().vector_bytes);
  tally.fetch(bytes, sparse.conv.bytes());
  count_copy(tally.times(2), piece.scalar, dense_layout(anchor.extents, channels_last), anchor.extents, anchor);
  tally.add(Price::scattered_entry, entries);
  tally.add(Price::scattered_tap, entries * real(piece.taps()));
  const Tally row = tally.times(entries * piece.products() / real(met) / volume((into_y ? piece.x : piece.y).extents));
  row.add(Price::scattered_vector,
          real(ceil_divide(met, vector_for(tally.target(), scalar_of_sums(sparse, piece), met).lanes)));
  row.fetch(2 * real(met) * piece.element_bytes(), bytes + volume(piece.w.extents) * piece.element_bytes());
}

void scatter(const SparseConvolution& sparse, const Context& context, const Csr& source, const Box& box) {
  Scatter(sparse, context).write(source, box);
}

}  // namespace cj::conv
