// Averages whose windows are each one run of memory, as a global pool's are in planes. Vectors add along the run, and
// their lanes are added at the end, so nothing is transposed.
#include <numeric>

#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/pool/pooling.h"

namespace cj::pool {
namespace {

class Runs {
 public:
  static constexpr std::array knobs{Knob{"vectors", 1, 8}};
  struct Choice {
    int64_t vectors;  // of sums
  };
  static std::vector<Choice> propose(const Pooling&, const Target&) { return {{2}, {4}}; }

  Runs(const Pooling& pool, const Target& target, const Choice& choice)
      : pool_(pool), target_(target), vectors_(choice.vectors) {}

  const char* objection() const {
    if (ir::is_8_bit(pool_.scalar)) return "it needs real numbers";
    const auto is_plain = [](const Bins& bins) {
      return !bins.is_uneven && !bins.axis.is_padded() && bins.axis.dilation == 1;
    };
    if (!std::ranges::all_of(pool_.bins, is_plain)) return "it needs even windows with no padding and no dilation";
    int64_t step = 1;
    for (int d = dim::width; d >= first_axis; step *= pool_.bins[d--].axis.kernel) {
      if (pool_.bins[d].axis.kernel > 1 && pool_.large.strides[d] != step)
        return "a window has to be one run of memory";
    }
    // The parts of a sum are at least half full, and adding them may take half of the roundings that they leave.
    const int64_t in_part = most_terms_in_part(type().scalar), parts = (most_roundings(type().scalar) - in_part) / 2;
    const bool is_long = pool_.taps() > real(parts * in_part / 2 * vectors_ * type().lanes);
    return is_long ? "a sum is too long to be accurate" : nullptr;
  }

  void count(const Tally& tally) const {
    const Tally window = tally.times(volume(pool_.outputs) / real(target_.threads));
    const double loads = real(ceil_divide(taps(), type().lanes)), bytes = ir::bytes_of(pool_.scalar);
    window.products(loads, loads, loads / real(vectors_));
    window.add(Price::shuffle, 4 * std::log2(type().lanes));
    window.add(Price::pool_patch);
    window.meanwhile().fetch(pool_.taps() * bytes, volume(pool_.inputs) * bytes / real(target_.threads));
  }

  void build(const Tensors& tensors) const {
    Builder& builder = tensors.builder;
    grid_of(pool_.outputs, {1, 1, 1, 1, 1}, target_.threads)
        .drive(builder, "runs", ir::Phase::run, [&](const Grid::Spans& at) {
          const Point window = Box(at).origin;
          Point first = window;
          for (int d = first_axis; d < rank; ++d) first[d] = pool_.bins[d].start(builder, window[d]);
          const Value total = sum_of_run(builder, tensors.large.at(first));
          const double divisor = pool_.divisor == Divisor::number ? pool_.given_divisor : pool_.taps();
          tensors.small.update(total * (1 / divisor), {window, dim::width, 1}, pool_.accumulate);
        });
  }

 private:
  int64_t taps() const { return static_cast<int64_t>(pool_.taps()); }
  Type type() const { return vector_for(target_, pool_.working_scalar(target_), taps()); }

  Value sum_of_run(Builder& builder, const Address& start) const {
    const int64_t lanes = type().lanes, step = vectors_ * lanes;
    const RegisterTile sums(builder, type(), 1, vectors_);
    const auto add = [&](const Index& first, int64_t count) {
      for (int64_t i = 0; i < count; i += lanes) {
        const Value sum = sums.sum(0, i / lanes);
        builder.assign(sum, sum + builder.load(type(), start + first + i, std::min(lanes, count - i)));
      }
    };
    sums.loop(taps() / step, 1, [&](const Index& i) { add(i * step, step); });
    add(taps() / step * step, taps() % step);
    return sum_of_lanes(std::accumulate(sums.all().begin() + 1, sums.all().end(), sums.all().front()));
  }

  const Pooling& pool_;
  const Target& target_;
  int64_t vectors_;
};

}  // namespace

constinit const Variant runs = Variant::of<Runs>("runs");

}  // namespace cj::pool
