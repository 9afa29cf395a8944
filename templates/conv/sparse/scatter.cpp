#include "templates/conv/sparse/scatter.h"

#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/conv/output.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

/// The most that one element of x or y sums.
int64_t terms_of(const SparseConvolution& sparse, const Convolution& conv) {
  return (sparse.is_anchored_in_y() ? conv.channels() : conv.filters()) * conv.taps();
}

/// Entries come in no order that would allow parts, so long sums are kept in f64.
ir::Scalar scalar_of_sums(const SparseConvolution& sparse, const Convolution& conv) {
  const bool is_long = sparse.result != Result::w && terms_of(sparse, conv) > most_roundings(conv.scalar);
  return is_long ? ir::Scalar::f64 : conv.scalar;
}

class Scatter {
 public:
  Scatter(const SparseConvolution& sparse, const Site& site)
      : site_(site),
        builder_(site.builder),
        conv_(site.conv),
        into_y_(sparse.is_anchored_in_y()),
        into_filter_(sparse.result == Result::w),
        anchor_(into_y_ ? site.y : site.x),
        met_(into_y_ ? conv_.filters() : conv_.channels()),
        type_(vector_for(site.target, scalar_of_sums(sparse, conv_), met_)),
        filter_(into_filter_ ? site.w : site.copy_of_filter(sparse.filter_order())) {
    const Layout layout = dense_layout(anchor_.layout.extents, channels_last);
    pixels_ = {&builder_, builder_.task_scratch("pixels", type_.scalar, layout.span()), layout};
  }

  void write(const Csr& source, const Box& box) const {
    const Target& target = site_.target;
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
    if (into_filter_) return;
    Box whole = all;
    whole.extents = joined_rows(
        all.extents, {&pixels_.layout, &anchor_.layout, conv_.residual ? &*conv_.residual : &anchor_.layout});
    read_box(target, type_.scalar, pixels_, whole, anchor_.layout, [&](Value sum, const Lanes& lanes) {
      into_y_ ? finish(site_, sum, lanes) : anchor_.update(sum, lanes, conv_.accumulate);
    });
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

  const Site& site_;
  Builder& builder_;
  const Convolution& conv_;
  bool into_y_, into_filter_;
  const Tensor& anchor_;
  int64_t met_;  // channels of the anchor, by an entry
  Type type_;
  Tensor filter_, pixels_;
};

}  // namespace

std::optional<ScatterCycles> scatter_cycles(const SparseConvolution& sparse, const Target& target, const Piece& piece) {
  const Convolution& conv = piece.conv;
  const bool into_y = sparse.is_anchored_in_y();
  const int64_t terms = terms_of(sparse, conv);
  if (sparse.result != Result::w && conv.scalar == ir::Scalar::f64 && terms > most_roundings(conv.scalar))
    return std::nullopt;
  if (!conv.is_accurate(sparse.result == Result::w ? conv.pixels() : terms)) return std::nullopt;

  constexpr double entry_cycles = 40, tap_cycles = 2.5, vector_cycles = 1.3;
  const Layout& anchor = into_y ? conv.y : conv.x;
  const int64_t met = into_y ? conv.filters() : conv.channels();
  const double bytes = volume(anchor.extents) * conv.element_bytes();
  const double filter_bytes = volume(conv.w.extents) * conv.element_bytes();
  const double row =
      vector_cycles * real(ceil_divide(met, vector_for(target, scalar_of_sums(sparse, conv), met).lanes)) +
      fetch_cycles(target, 2 * real(met) * conv.element_bytes(), bytes + filter_bytes);
  const double rows = conv.products() / real(met) / volume((into_y ? conv.x : conv.y).extents);  // for an entry
  return ScatterCycles{.fixed = bytes / target.vector_bytes + fetch_cycles(target, bytes, sparse.conv.bytes()) +
                                2 * copy_cycles(target, conv.scalar, dense_layout(anchor.extents, channels_last),
                                                anchor.extents, anchor),
                       .per_entry = entry_cycles + tap_cycles * real(conv.taps()) + rows * row};
}

void scatter(const SparseConvolution& sparse, const Site& site, const Csr& source, const Box& box) {
  Scatter(sparse, site).write(source, box);
}

}  // namespace cj::conv
