// The gradient of max pooling from its indices. Its work does not grow with the windows' size, and a flat index may
// name any position of its plane.
#include <numeric>

#include "templates/pool/scatter.h"

namespace cj::pool {
namespace {

class MaxScatter final : public Scatter {
 public:
  using Scatter::Scatter;
  static std::vector<Choice> propose(const Pooling& pool, const Target&) {
    std::vector<Choice> choices;
    for (const int64_t planes : growing_sizes(1, 4, std::min<int64_t>(pool.inputs[dim::channel], 256)))
      choices.insert(choices.end(), {{planes, 0}, {planes, 1}});
    return choices;
  }

  const char* objection() const {
    double reach = 1;
    for (int d = first_axis; d < rank; ++d) reach *= real(pool_.bins[d].axis.reach(pool_.outputs[d]) + box_[d]);
    return is_compact() && reach > real(nowhere) / 4 ? "the windows reach too far" : objection_to_sums();
  }

  void count(const Tally& tally) const {
    const Tally window = count_planes(tally);
    const double planes = real(box_[dim::channel]);
    window.add(is_compact() ? Price::compact_index : Price::flat_index);
    window.add(is_compact() ? Price::compact_window : Price::flat_window,
               1 / (goes_across_planes() ? planes : real(pool_.outputs[dim::width])));
    if (is_compact()) count_decoding(tally, window);
    window.times(Price::pool_scattered_write)
        .fetch(cache_line_bytes, touched_bytes(pool_.large, box_, ir::bytes_of(pool_.scalar)));
    if (pool_.large.step(dim::channel) == 1 || !goes_across_planes()) return;
    window.add(Price::scatter_plane, planes);
    window.fetch(cache_line_bytes, 3 * planes * cache_line_bytes);
  }

 private:
  static constexpr int64_t nowhere = int64_t{1} << 52;

  bool is_compact() const { return pool_.indices == Indices::compact; }
  bool has_table() const { return is_compact() && pool_.taps() <= 4096; }
  bool has_byte_indices() const { return pool_.taps() <= 256; }
  int64_t last_tap() const { return static_cast<int64_t>(pool_.taps()) - 1; }
  /// What a compact index may be once it is fetched.
  ir::Range index_range() const { return has_byte_indices() ? ir::Range{0, 255} : ir::Range{-1, last_tap() + 1}; }
  bool goes_across_planes() const {
    return box_[dim::channel] > 1 && (pool_.large.step(dim::channel) == 1 || pool_.outputs[dim::width] < 4);
  }
  /// What one step along an axis adds to a position.
  int64_t position_step(int d) const {
    return std::accumulate(box_.begin() + d + 1, box_.end(), int64_t{1}, std::multiplies());
  }
  int64_t plane() const { return position_step(dim::channel); }
  /// Whether a stray index may name a tap that is no input of its window along this axis, and yet lies in the plane.
  bool needs_check(int d) const {
    bool is_outermost = true;
    for (int e = first_axis; e < d; ++e) is_outermost &= box_[e] == 1 && !pool_.bins[e].axis.is_padded();
    return pool_.bins[d].is_uneven || (pool_.bins[d].axis.is_padded() && !is_outermost);
  }

  void count_decoding(const Tally& task, const Tally& window) const {
    constexpr double operations = 8;  // for each axis
    const auto axes = std::ranges::count_if(pool_.bins, [](const Bins& bins) { return bins.axis.kernel > 1; });
    (has_table() ? task.times(real(index_range().max)) : window).issue(operations * real(axes), 0, 1);
    window.times(1 + needs_check(dim::depth) + needs_check(dim::height) + needs_check(dim::width)).issue(4, 1);
    // Overlapping windows often add to one input, and then wait for each other.
    if (pool_.bins[dim::width].overlap() > 1 && !goes_across_planes()) window.add(Price::compact_index);
  }

  struct Tap {
    Index offset;  // from the position of its window's first tap
    Point number;  // along each axis
  };

  Tap decode(Builder& builder, const Index& index) const {
    Tap tap;
    for (int d = first_axis; d < rank; ++d) {
      const Axis& axis = pool_.bins[d].axis;
      tap.number[d] = builder.modulo(builder.divide(index, pool_.index_step(d)), axis.kernel);
      tap.offset.add(tap.number[d], checked_multiply(axis.dilation, position_step(d)));
    }
    return tap;
  }

  /// A row of offsets by index, and one of numbers for each axis. An index that is no tap leads out of the plane.
  Tensor write_table(Builder& builder) const {
    const auto [least, most] = index_range();
    const Layout layout = dense_layout({rank, most - least + 1, 1, 1, 1}, channels_first);
    const Tensor table = task_buffer(builder, "taps", ir::Scalar::i64, layout).placed_at({0, least});
    const auto put = [&](const Index& index, const Tap& tap) {
      builder.store(builder.number({ir::Scalar::f64, 1}, tap.offset), table.at({0, index}));
      for (int d = first_axis; d < rank; ++d) {
        if (needs_check(d)) builder.store(builder.number({ir::Scalar::f64, 1}, tap.number[d]), table.at({d, index}));
      }
    };
    builder.loop(least, most + 1, [&](const Index& index) { put(index, {-nowhere}); });
    builder.loop(last_tap() + 1, [&](const Index& index) { put(index, decode(builder, index)); });
    return table;
  }

  Tap look_up(const Tensor& table, const Index& index) const {
    Tap tap{table.builder->fetch_trusted(table.at({0, index}), {-nowhere, nowhere})};
    for (int d = first_axis; d < rank; ++d) {
      if (needs_check(d))
        tap.number[d] = table.builder->fetch_trusted(table.at({d, index}), {0, pool_.bins[d].axis.kernel - 1});
    }
    return tap;
  }

  /// Calls `body` with the position that a window's index names, unless that is no input of the window.
  void follow(const Tensor& marks, const std::optional<Tensor>& table, const Point& window,
              const Builder::IndexedBody& body) const {
    Builder& builder = *marks.builder;
    const auto visit = [&](const Tap& tap) {
      Index position = tap.offset;
      std::vector<ir::Condition> inside;
      for (int d = first_axis; d < rank; ++d) {
        const Bins& bins = pool_.bins[d];
        const Index start = bins.start(builder, window[d]);
        position.add(start, position_step(d));
        if (bins.is_uneven)
          inside.push_back({bins.taps_inside(builder, window[d]).second - tap.number[d], {.min = 1}});
        else if (needs_check(d))
          inside.push_back({start + tap.number[d] * bins.axis.dilation, bins.axis.inside()});
      }
      builder.guard(inside, [&] { body(position); });
    };
    const Index index = has_byte_indices() ? builder.fetch_trusted(marks.at(window), index_range())
                                           : builder.fetch(marks.at(window), index_range());
    if (table) return visit(look_up(*table, index));
    builder.guard(index, {0, last_tap()}, [&] { visit(decode(builder, index)); });
  }

  AddWindows open(const Tensors& tensors) const override {
    Builder& builder = tensors.builder;
    const Tensor marks = tensors.marks.value_or(Tensor{});
    const std::optional<Tensor> table = has_table() ? std::optional(write_table(builder)) : std::nullopt;
    return [&, marks, table](const Tensor& sums, const Box& windows) {
      const auto add_window = [&](const Point& window) {
        const auto add = [&](const Index& position) {
          builder.guard(position, {0, plane() - 1}, [&] {
            const Type type{pool_.working_scalar(target_), 1};
            const Address sum =
                sums.at({window[dim::batch], window[dim::channel]}) + position * pitch(sums.layout).value_or(0);
            const Value term = builder.load(type, tensors.small.at(window));
            builder.store(term + builder.load(type, sum), sum);
          });
        };
        is_compact() ? follow(marks, table, window, add) : add(builder.fetch(marks.at(window), {}));
      };
      constexpr int64_t unroll = 4;
      const int inner = goes_across_planes() ? dim::channel : dim::width;
      const Layout order = dense_layout({2, 2, 2, 2, 2}, goes_across_planes() ? channels_last : channels_first);
      const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
        tiles(builder, whole, d == inner ? unroll : 1, proceed, d >= first_axis && needs_check(d));
      };
      for_each_part(order, windows, cut, [&](const Box& run) {
        for (int64_t i = 0; i < run.extents[inner]; ++i) add_window(moved(run.origin, inner, i));
      });
    };
  }
};

}  // namespace

constinit const Variant max_scatter = Variant::of<MaxScatter>("scatter");

}  // namespace cj::pool
