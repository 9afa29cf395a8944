// The gradient of max pooling from its indices, one window at a time. Its work does not grow with the
// windows' size, and a flat index may name any position of its plane.
#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/blocks/port.h"
#include "templates/plan/cost.h"
#include "templates/pool/pooling.h"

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
    const Layout& dx = pool_.large;
    if (!is_staged_ && (!pitch(dx) || pool_.accumulate != 0 || pool_.working_scalar(target_) != pool_.scalar))
      return decline("these sums have to be staged");
    if (is_compact() && std::max(pool_.taps(), real(plane())) > 0x1p20)
      return decline("the positions are too large to work out in f32");
    const int bytes = ir::bytes_of(pool_.scalar);
    const double box_bytes = touched_bytes(dx, box_, bytes),
                 windows = volume(pool_.outputs) / real(pool_.outputs[dim::channel]);
    const double writing = overlapped(copy_cycles(target_, pool_.scalar, is_staged_ ? sums_layout() : dx, box_, dx),
                                      0.5 * fetch_cycles(target_, box_bytes, volume(pool_.inputs) * bytes));
    const double each_box =
        20 + (is_staged_ ? writing + fetch_cycles(target_, 3 * volume(box_) * bytes, 2 * box_bytes) + volume(box_) / 16
                         : 0.6 * writing);
    const double lines_in_use = dx.step(dim::channel) == 1 ? 0 : 3 * real(box_[dim::channel]);
    const double each_window = (is_compact() ? 4.5 : 3.5) + (is_compact() ? 60 : 2) / real(box_[dim::channel]) +
                               fetch_cycles(target_, cache_line_bytes, box_bytes) / 2 +
                               fetch_cycles(target_, cache_line_bytes, lines_in_use * cache_line_bytes);
    return {
        (windows * real(pool_.outputs[dim::channel]) * each_window + volume(pool_.inputs) / volume(box_) * each_box) /
        real(target_.threads)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Tensor marks = site.marks.value_or(Tensor{});
    const Grid grid = grid_of(pool_.inputs, box_, target_.threads);
    const Type type{pool_.working_scalar(target_), 1};
    builder.stage("scatter", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      const Tensor buffer = is_staged_ ? Port::buffer(builder, type.scalar, sums_layout()) : Tensor{};
      const Address decoded =
          builder.task_scratch("positions", type.scalar, round_up(box_[dim::channel], ir::max_lanes));
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        const Box box(at[0], at[1], at[2], at[3], at[4]);
        const Tensor sums = is_staged_ ? buffer.placed_at(box.origin) : site.large;
        clear(sums, box);
        const Box windows = Box(pool_.outputs).with(dim::batch, at[0]).with(dim::channel, at[1]);
        for_each_patch(builder, windows, dim::channel, 1, 1, at[1].size, [&](const Box& window) {
          if (is_compact()) decode(marks, window, decoded);
          reduce(builder, type.scalar, at[1].size, 1, {}, [&](const Index& i) {
            const Point output = moved(window.origin, dim::channel, i);
            const Index position = builder.fetch(is_compact() ? decoded + i : marks.at(output), {});
            builder.guard(position, {0, plane() - 1}, [&] {
              const Address sum =
                  sums.at({output[dim::batch], output[dim::channel]}) + position * pitch(sums.layout).value_or(0);
              const Value dy = builder.load(type, site.small.at(output));
              builder.store(dy + builder.load(type, sum), sum);
            });
          });
        });
        if (is_staged_) copy_box(target_, type.scalar, sums, box, site.large, pool_.accumulate);
      });
    });
  }

 private:
  bool is_compact() const { return pool_.indices == Indices::compact; }
  int64_t plane() const { return box_[dim::depth] * box_[dim::height] * box_[dim::width]; }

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
    return dense_layout(box_, pool_.large.step(dim::channel) == 1 ? channels_last : channels_first);
  }

  void clear(Tensor sums, Box box) const {
    Layout part = sums.layout;
    part.extents = box.extents;
    if (part.block == 1 && part.is_dense()) {  // as one run, whose vectors stay aligned
      sums = {sums.builder, sums.at(box.origin), dense_layout({1, 1, 1, 1, part.span()}, channels_first)};
      box = Box(sums.layout.extents);
    }
    clear_box(target_, pool_.working_scalar(target_), sums, box);
  }

  /// Turns one window's compact indices into flat ones.
  void decode(const Tensor& marks, const Box& window, const Address& positions) const {
    Builder& builder = *marks.builder;
    const Type type = vector_for(target_, pool_.working_scalar(target_), box_[dim::channel]);
    struct Along {
      int d;
      Value first, end, start;  // the taps that lie inside, and where the first does
    };
    std::vector<Along> axes;
    for (int d = first_axis; d < rank; ++d) {
      const Bins& bins = pool_.bins[d];
      if (d < dim::width && bins.axis == Axis{}) continue;
      const auto [first, end] = bins.taps_inside(builder, window.origin[d]);
      const Index start = bins.start(builder, window.origin[d]) + first * bins.axis.dilation;
      axes.push_back({d, builder.number(type, first), builder.number(type, end), builder.number(type, start)});
    }
    const auto decode_vector = [&](const Span& channels) {
      Value rest = marks.load(type, {window.with(dim::channel, channels).origin, dim::channel, channels.size});
      Value position;
      for (const auto& [d, first, end, start] : axes) {
        const Axis& axis = pool_.bins[d].axis;
        const double step = real(pool_.index_step(d));
        const Value tap = step == 1 ? rest : builder.compute(ir::Op::round, (rest + (1 - step) / 2) * (1 / step));
        rest = multiply_add(tap, -step, rest);
        const Value within = multiply_add(tap - first, real(axis.dilation), start);
        const Value next = position.builder ? multiply_add(position, real(axis.input), within) : within;
        const Value none = like(tap, -INFINITY);
        position = select_less(tap, end, next, none);
        if (axis.pad > 0) position = select_less(tap, first, none, position);
      }
      builder.store(position, positions + (channels.begin - window.origin[dim::channel]));
    };
    // Whole blocks of channels need no division to find.
    tiles(builder, window[dim::channel], std::max<int64_t>(marks.layout.block, type.lanes), [&](const Span& block) {
      for (int64_t first = 0; first < block.size; first += type.lanes)
        decode_vector({block.begin + first, std::min<int64_t>(type.lanes, block.size - first)});
    });
  }

  const Pooling& pool_;
  const Target& target_;
  bool is_staged_;
  Extents box_;
};

}  // namespace

constinit const Variant scatter = Variant::of<Scatter>("scatter");

}  // namespace cj::pool
