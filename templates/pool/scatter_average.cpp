// The gradient of an average, where the rows of a window are contiguous: vectors add the window's share along each.
#include <bit>

#include "templates/pool/scatter.h"

namespace cj::pool {
namespace {

class AverageScatter final : public Scatter {
 public:
  using Scatter::Scatter;
  static std::vector<Choice> propose(const Pooling&, const Target&) { return {{1, 0}, {1, 1}}; }

  const char* objection() const {
    constexpr double most_overlap = 64;  // an input's terms make one running sum
    if (real(pool_.bins[2].overlap()) * real(pool_.bins[3].overlap()) * real(pool_.bins[4].overlap()) > most_overlap)
      return "too many windows overlap";
    if (pool_.large.step(dim::width) != 1 || across().dilation > 1) return "the rows of a window have to be contiguous";
    return objection_to_sums();
  }

  void count(const Tally& tally) const {
    const int64_t columns = across().kernel, additions = columns / type().lanes + columns % type().lanes;
    const Tally window = count_planes(tally), row = window.times(pool_.taps() / real(columns));
    window.add(Price::flat_window, 2);
    row.add(Price::pool_looped_row, 2);
    row.add(Price::pool_looped_column, real(additions));
    row.times(real(additions)).issue(1, 1, 1);
  }

 private:
  struct Share {
    Value vector, scalar;
  };

  const Axis& across() const { return pool_.bins[dim::width].axis; }
  Type type() const {
    const std::uint64_t columns = std::bit_floor(static_cast<std::uint64_t>(across().kernel));
    return vector_for(target_, pool_.working_scalar(target_), static_cast<int64_t>(columns));
  }

  AddWindows open(const Tensors& tensors) const override {
    return [&](const Tensor& sums, const Box& windows) {
      Builder& builder = tensors.builder;
      for_each_point(builder, {}, windows, [&](const Point& window) {
        const auto share = [&](Type type) {
          Value value = builder.broadcast(type, tensors.small.at(window)) * (1 / pool_.given_divisor);
          for (int d = first_axis; d < rank && pool_.divisor != Divisor::number; ++d)
            value = value / builder.number(type, pool_.bins[d].divisor_of(builder, window[d], pool_.divisor));
          return value;
        };
        spread(sums, {share(type()), share({type().scalar, 1})}, window, first_axis);
      });
    };
  }

  /// `place` is an input along the axes before d, and a window along the others.
  void spread(const Tensor& sums, const Share& share, const Point& place, int d) const {
    Builder& builder = *sums.builder;
    const Bins& bins = pool_.bins[d];
    const auto [first, end] = bins.taps_inside(builder, place[d]);
    const Index start = bins.start(builder, place[d]);
    const auto at = [&](const Index& tap) { return moved(place, d, start + tap * bins.axis.dilation - place[d]); };
    if (d < dim::width) return builder.loop(first, end, [&](const Index& tap) { spread(sums, share, at(tap), d + 1); });

    const auto add = [&](Value term, const Index& tap) {
      builder.store(builder.load(term.type, sums.at(at(tap))) + term, sums.at(at(tap)));
    };
    const int lanes = share.vector.type.lanes;
    const Index vectors = builder.divide(builder.max(end - first, 0), lanes);
    builder.loop(0, vectors, [&](const Index& i) { add(share.vector, first + i * lanes); });
    builder.loop(first + vectors * lanes, end, [&](const Index& tap) { add(share.scalar, tap); });
  }
};

}  // namespace

constinit const Variant average_scatter = Variant::of<AverageScatter>("scatter");

}  // namespace cj::pool
