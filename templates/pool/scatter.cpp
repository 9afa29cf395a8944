// The gradient of max pooling from its indices, one window at a time. Its work does not grow with the
// windows' size, and a flat index may name any position of its plane.
#include "templates/copy.h"
#include "templates/cost.h"
#include "templates/pool/pooling.h"
#include "templates/port.h"

namespace cj::pool {
namespace {

class Scatter {
 public:
  static constexpr std::array knobs{Knob{"planes"}, Knob{"staged", 0, 1}};
  struct Choice {
    int64_t planes;  // that are cleared and filled together
    int64_t staged;
  };
  static std::vector<Choice> propose(const Pooling& pool, const Target&) {
    std::vector<Choice> choices;
    for (const int64_t planes : growing_sizes(1, 4, std::min<int64_t>(pool.inputs[dim::channel], 256)))
      choices.insert(choices.end(), {{planes, 0}, {planes, 1}});
    return choices;
  }

  Scatter(const Pooling& pool, const Target& target, const Choice& choice)
      : pool_(pool), target_(target), is_staged_(choice.staged != 0), box_(pool.inputs) {
    box_[dim::batch] = 1;
    box_[dim::channel] = std::min(choice.planes, box_[dim::channel]);
  }

  Estimate estimate() const {
    const Layout& dx = *pool_.dx;
    const bool has_gaps = pool_.indices == Indices::flat && !pitch(dx);
    if (!is_staged_ && (has_gaps || pool_.accumulate != 0 || pool_.working_scalar() != pool_.scalar))
      return decline("these sums have to be staged");
    const int bytes = ir::bytes_of(pool_.scalar);
    const double box_bytes = touched_bytes(dx, box_, bytes),
                 windows = volume(pool_.outputs) / real(pool_.outputs[dim::channel]);
    const double writing = overlapped(copy_cycles(target_, pool_.scalar, is_staged_ ? sums_layout() : dx, box_, dx),
                                      fetch_cycles(target_, box_bytes, volume(pool_.inputs) * bytes));
    const double each_box =
        20 + 1.9 * writing +
        (is_staged_ ? fetch_cycles(target_, 3 * volume(box_) * bytes, 2 * box_bytes) + volume(box_) / 16 : 0);
    const double each_window =
        11.0 + 6.0 / real(box_[dim::channel]) + fetch_cycles(target_, cache_line_bytes, box_bytes) / 2;
    return {
        (windows * real(pool_.outputs[dim::channel]) * each_window + volume(pool_.inputs) / volume(box_) * each_box) /
        real(target_.threads)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Grid grid = grid_of(pool_.inputs, box_, target_.threads);
    const Type type{pool_.working_scalar(), 1};
    builder.stage("scatter", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      const Tensor buffer = is_staged_ ? Port::buffer(builder, type.scalar, sums_layout()) : Tensor{};
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        const Box box(at[0], at[1], at[2], at[3], at[4]);
        const Tensor sums = is_staged_ ? buffer.placed_at(box.origin) : *site.dx;
        Box whole = box;
        whole.extents = joined_rows(box.extents, {&sums.layout});
        clear_box(target_, type.scalar, sums, whole);
        for_each_window(builder, box, [&](const Point& window, const Point& start) {
          if_inside(site, sums, window, start, [&](const Address& sum) {
            const Value dy = builder.load(type, site.y->at(window));
            builder.store(dy + builder.load(type, sum), sum);
          });
        });
        if (is_staged_) copy_box(target_, type.scalar, sums, box, *site.dx, pool_.accumulate);
      });
    });
  }

 private:
  /// From each position of a plane to the next, if that is always the same.
  static std::optional<int64_t> pitch(const Layout& layout) {
    int64_t step = 0, positions = 1;
    for (int d = dim::width; d >= first_axis; positions *= layout.extents[d--]) {
      if (positions == 1) step = layout.strides[d];
      if (layout.extents[d] > 1 && layout.strides[d] != step * positions) return std::nullopt;
    }
    return step;
  }

  Layout sums_layout() const {
    return dense_layout(box_, pool_.dx->step(dim::channel) == 1 ? channels_last : channels_first);
  }

  /// `body` also gets the position of each window's first tap.
  void for_each_window(Builder& builder, const Box& box, const std::function<void(const Point&, const Point&)>& body,
                       int d = first_axis, Point window = {}, Point start = {}) const {
    if (d == rank) {
      return tiles(builder, box[dim::channel], 1, [&](const Span& channel) {
        window[dim::batch] = start[dim::batch] = box.origin[dim::batch];
        window[dim::channel] = start[dim::channel] = channel.begin;
        body(window, start);
      });
    }
    builder.loop(pool_.outputs[d], [&](const Index& output) {
      window[d] = output;
      start[d] = pool_.bins[d].start(builder, output);
      for_each_window(builder, box, body, d + 1, window, start);
    });
  }

  /// Calls `body` with the sum that a window's index names, if there is one.
  void if_inside(const Site& site, const Tensor& sums, const Point& window, Point input,
                 const std::function<void(const Address&)>& body) const {
    Builder& builder = site.builder;
    const bool is_flat = pool_.indices == Indices::flat;
    const int64_t bound =
        is_flat ? box_[dim::depth] * box_[dim::height] * box_[dim::width] : static_cast<int64_t>(pool_.taps());
    const Index index = builder.fetch(site.marks->at(window), {-1, bound});
    if (is_flat)
      return builder.guard(index, {0, bound - 1}, [&] {
        body(sums.at({window[dim::batch], window[dim::channel]}) + index * pitch(sums.layout).value_or(0));
      });

    const std::function<void(int, const Index&)> descend = [&](int d, const Index& rest) {
      if (d == rank) return body(sums.at(input));
      const Bins& bins = pool_.bins[d];
      const Index tap = builder.divide(rest, pool_.index_step(d));
      input[d].add(tap, bins.axis.dilation);
      const auto proceed = [&] { descend(d + 1, rest - tap * pool_.index_step(d)); };
      // An uneven bin may be shorter than the longest.
      builder.guard(bins.is_uneven ? input[d] * bins.axis.output - (window[d] + 1) * bins.axis.input : Index(-1),
                    {.max = -1}, [&] { builder.guard(input[d], bins.axis.inside(), proceed); });
    };
    builder.guard(index, {0, bound - 1}, [&] { descend(first_axis, index); });
  }

  const Pooling& pool_;
  const Target& target_;
  bool is_staged_;
  Extents box_;
};

}  // namespace

constinit const Variant scatter = Variant::of<Scatter>("scatter");

}  // namespace cj::pool
