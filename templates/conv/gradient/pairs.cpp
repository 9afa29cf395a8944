#include "templates/conv/gradient/pairs.h"

#include <numeric>

namespace cj::conv::gradient {
namespace {

constexpr ir::Scalar element = ir::Scalar::bf16;

/// Interleaves the channels of one pixel with those of another, or with zeros.
void pair_channels(Builder& builder, const Target& target, int64_t channels, const Address& first,
                   const std::optional<Address>& second, const Address& pairs) {
  const int lanes = vector_for(target, ir::Scalar::u32, channels).lanes;
  tiles(builder, {0, channels}, int64_t{2} * lanes, [&](const Span& part) {
    const int64_t words = ceil_divide(part.size, 2);
    const Value a = builder.load_raw(lanes, first + part.begin, words);
    const Value b = second ? builder.load_raw(lanes, *second + part.begin, words) : like(a, 0);
    const Value low = a & 0xffff, even = low ^ (b << 16), high = a >> 16, odd = high ^ (b & 0xffff0000);
    for (int done = 0; done < part.size; done += lanes) {
      std::vector<int> picks(lanes);
      for (int i = 0; i < lanes; ++i) picks[i] = (done + i) / 2 + i % 2 * lanes;
      builder.store_raw(builder.shuffle(even, odd, std::move(picks)), pairs + (part.begin + done) * 2,
                        std::min<int64_t>(lanes, part.size - done));
    }
  });
}

}  // namespace

ColumnPairs::ColumnPairs(const Window& window, const Extents& largest_box) : window_(window), box_(largest_box) {
  for (int d = first_axis; d < rank; ++d) {
    const Axis& axis = window[d];
    const int64_t step = std::gcd(axis.stride * (d == dim::width ? 2 : 1), axis.kernel > 1 ? axis.dilation : 0);
    steps_[d] = std::gcd(step, line_elements(element));  // so that it divides the copy's strides
  }
}

Extents ColumnPairs::counts(Extents box) const {
  for (int d = first_axis; d < rank; ++d) box[d] = ceil_divide(window_[d].reach(box[d]), steps_[d]);
  return box;
}

void ColumnPairs::count(const Tally& tally) const {
  const int lanes = vector_for(tally.target(), ir::Scalar::u32, box_[dim::channel]).lanes;
  Extents pieces = counts(box_);
  pieces[dim::channel] = ceil_divide(pieces[dim::channel], int64_t{2} * lanes);
  tally.times(volume(pieces)).issue(6, 2, 2);
}

Source::Read ColumnPairs::open(Builder& builder, const Target& target, const Source::Read& read) const {
  Extents extents = counts(box_);
  extents[dim::channel] = odd_lines(element, 2 * extents[dim::channel]);
  Tensor copy = task_buffer(builder, "pairs", element, dense_layout(extents, channels_last));
  copy.layout.strides[dim::channel] = 2;
  for (int d = first_axis; d < rank; ++d) copy.layout.strides[d] /= steps_[d];
  return [=, *this, &builder, &target](const Box& box) {
    const Tensor source = read(box);
    Point corner = box.origin;
    for (int d = first_axis; d < rank; ++d) corner[d] = window_[d].position(corner[d], 0);
    const Tensor pairs = copy.placed_at(corner);
    const Axis& across = window_[dim::width];
    const Box kept = Box(counts(box.extents)).with(dim::channel, {});
    const int64_t followed =
        std::max<int64_t>(ceil_divide(across.reach(box.extents[dim::width]) - across.stride, steps_[dim::width]), 0);
    for (const bool has_next : {true, false}) {
      const Span columns = has_next ? Span{0, followed} : Span{followed, kept.extents[dim::width] - followed};
      for_each_point(builder, copy.layout, kept.with(dim::width, columns), [&](const Point& place) {
        Point first = corner;
        for (int d = first_axis; d < rank; ++d) first[d].add(place[d], steps_[d]);
        pair_channels(builder, target, box.extents[dim::channel], source.at(first),
                      has_next ? std::optional(source.at(moved(first, dim::width, across.stride))) : std::nullopt,
                      pairs.at(first));
      });
    }
    return pairs;
  };
}

}  // namespace cj::conv::gradient
