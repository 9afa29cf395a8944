// The gradient of max pooling from its indices, one window at a time. Its work does not grow with the
// windows' size, and a flat index may name any position of its plane.
#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/pool/pooling.h"

namespace cj::pool {
namespace {

class Scatter {
 public:
  static constexpr std::array knobs{Knob{"planes"}, Knob{"staged", 0, 1}, Knob{"across", 0, 1}};
  struct Choice {
    int64_t planes;  // that are cleared and filled together
    int64_t staged;
    int64_t across;  // vectors of compact indices run along the rows, not the channels
  };
  static std::vector<Choice> propose(const Pooling& pool, const Target&) {
    std::vector<Choice> choices;
    for (const int64_t planes : growing_sizes(1, 4, std::min<int64_t>(pool.inputs[dim::channel], 256)))
      choices.insert(choices.end(), {{planes, 0}, {planes, 1}});
    if (pool.indices == Indices::compact) choices.insert(choices.end(), {{1, 0, 1}, {1, 1, 1}, {4, 0, 1}});
    return choices;
  }

  Scatter(const Pooling& pool, const Target& target, const Choice& choice)
      : pool_(pool),
        target_(target),
        is_staged_(choice.staged != 0),
        is_across_(choice.across != 0),
        box_(pool.inputs) {
    box_[dim::batch] = 1;
    box_[dim::channel] = std::min(choice.planes, box_[dim::channel]);
  }

  const char* objection() const {
    if (!is_staged_ && (!pitch(pool_.large) || pool_.accumulate != 0 || pool_.working_scalar(target_) != pool_.scalar))
      return "these sums have to be staged";
    if (is_compact() && (pool_.taps() > 0x1p20 || real(plane()) > 0x1p24))
      return "the positions are too large to work out in f32";
    if (is_across_ && (!is_compact() || interior().empty())) return "no row has a run of like windows";
    return nullptr;
  }

  void count(const Tally& tally) const {
    const Layout& dx = pool_.large;
    const int bytes = ir::bytes_of(pool_.scalar);
    const double box_bytes = touched_bytes(dx, box_, bytes), planes = real(box_[dim::channel]);
    const Tally box = tally.times(volume(pool_.inputs) / volume(box_) / real(target_.threads));
    box.add(Price::block);
    if (is_staged_) box.fetch(3 * volume(box_) * bytes, 2 * box_bytes);
    if (is_staged_) box.add(Price::pool_cleared, volume(box_));
    const Tally writing = (is_staged_ ? box : box.times(Price::pool_in_place)).step("sink");
    count_copy(writing, pool_.scalar, is_staged_ ? sums_layout() : dx, box_, dx);
    writing.meanwhile().times(Price::pool_write).fetch(box_bytes, volume(pool_.inputs) * bytes);
    const Tally output = tally.times(volume(pool_.outputs) / real(target_.threads));
    const double columns = real(pool_.outputs[dim::width]),
                 inner = is_across_ ? real(interior().max - interior().min + 1) : 0;
    output.add(is_compact() && !is_across_ ? Price::compact_index : Price::flat_index);
    output.add(is_compact() ? Price::compact_window : Price::flat_window,
               ((columns - inner) / planes + std::ceil(inner / longest_run)) / columns);
    if (is_across_ && pool_.marks.value_or(Layout{}).step(dim::width) > max_picked_stride)
      output.add(Price::gathered_load, 2);
    output.times(Price::pool_scattered_write).fetch(cache_line_bytes, box_bytes);
    if (dx.step(dim::channel) != 1) output.add(Price::scatter_plane, planes);
    if (dx.step(dim::channel) != 1) output.fetch(cache_line_bytes, 3 * planes * cache_line_bytes);
  }

  void build(const Tensors& tensors) const {
    Builder& builder = tensors.builder;
    const Type type{pool_.working_scalar(target_), 1};
    grid_of(pool_.inputs, box_, target_.threads).drive(builder, "scatter", ir::Phase::run, [&] {
      const Tensor buffer = is_staged_ ? task_buffer(builder, "sums", type.scalar, sums_layout()) : Tensor{};
      const Address decoded = builder.task_scratch(
          "positions", type.scalar, round_up(std::max(box_[dim::channel], 2 * longest_run), ir::max_lanes));
      return [&, buffer, decoded](const Grid::Spans& at) {
        const Box box(at);
        const Tensor sums = is_staged_ ? buffer.placed_at(box.origin) : tensors.large;
        clear(sums, box);
        const Box windows = Box(pool_.outputs).with(dim::batch, at[0]).with(dim::channel, at[1]);
        const ir::Range inner = is_across_ ? interior() : ir::Range{0, -1};
        const int64_t columns = windows.extents[dim::width];
        for (const Span& edge : {Span{0, inner.min}, Span{inner.max + 1, columns - inner.max - 1}}) {
          if (edge.size == 0) continue;
          for_each_patch(builder, windows.with(dim::width, edge), dim::channel, 1, 1, at[1].size,
                         [&](const Box& window) { scatter(tensors, sums, decoded, window, dim::channel); });
        }
        const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
          tiles(builder, whole, d == dim::width ? longest_run : 1, proceed);
        };
        if (is_across_)
          for_each_part({}, windows.with(dim::width, {inner.min, inner.max - inner.min + 1}), cut,
                        [&](const Box& run) { scatter(tensors, sums, decoded, run, dim::width); });
        if (is_staged_) copy_box(target_, type.scalar, sums, box, tensors.large, pool_.accumulate);
      };
    });
  }

 private:
  static constexpr int64_t longest_run = 256;

  /// The windows of a row that are all alike, and meet no padding.
  ir::Range interior() const {
    const Bins& bins = pool_.bins[dim::width];
    const Axis& axis = bins.axis;
    if (bins.is_uneven) return {0, -1};
    return {ceil_divide(axis.pad, axis.stride),
            std::min(floor_divide(axis.input + axis.pad - axis.reach(1), axis.stride), axis.output - 1)};
  }

  /// For one window of some channels, or some windows of one row.
  void scatter(const Tensors& tensors, const Tensor& sums, const Address& decoded, const Box& run, int along) const {
    Builder& builder = tensors.builder;
    const Tensor marks = tensors.marks.value_or(Tensor{});
    const Type type{pool_.working_scalar(target_), 1};
    const auto add = [&](const Point& output, const Index& position, const Address& dy) {
      const Address sum =
          sums.at({output[dim::batch], output[dim::channel]}) + position * pitch(sums.layout).value_or(0);
      const Value term = builder.load(type, dy);
      builder.store(term + builder.load(type, sum), sum);
    };
    if (is_compact()) decode(tensors, run, along, decoded);
    reduce(builder, type.scalar, run.extents[along], 1, {}, [&](const Index& i) {
      const Point output = moved(run.origin, along, i);
      if (along == dim::width) {
        const Index start = pool_.bins[along].start(builder, output[along]);
        return add(output, start + builder.fetch_trusted(decoded + i, {0, plane() - 1}), decoded + longest_run + i);
      }
      const Index position = builder.fetch(is_compact() ? decoded + i : marks.at(output), {});
      builder.guard(position, {0, plane() - 1}, [&] { add(output, position, tensors.small.at(output)); });
    });
  }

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

  /// Turns compact indices into flat ones. Along a row, each counts from its window's first column, and dy follows
  /// them. There an index that names no input becomes 0, and so does its dy, which spares the scatter all tests.
  void decode(const Tensors& tensors, const Box& window, int along, const Address& positions) const {
    Builder& builder = tensors.builder;
    const Tensor marks = tensors.marks.value_or(Tensor{});
    const Type type =
        vector_for(target_, pool_.working_scalar(target_), along == dim::channel ? box_[along] : window.extents[along]);
    struct Along {
      int d;
      Value first, end, start;  // the taps that lie inside, and where the first does
    };
    std::vector<Along> axes;
    for (int d = first_axis; d < rank; ++d) {
      const Bins& bins = pool_.bins[d];
      if (d < dim::width && bins.axis == Axis{}) continue;
      const auto [first, end] =
          d == along ? std::pair<Index, Index>(0, bins.axis.kernel) : bins.taps_inside(builder, window.origin[d]);
      const Index start = d == along ? 0 : bins.start(builder, window.origin[d]) + first * bins.axis.dilation;
      axes.push_back({d, builder.number(type, first), builder.number(type, end), builder.number(type, start)});
    }
    const auto decode_vector = [&](const Span& lanes) {
      const Lanes outputs{window.with(along, lanes).origin, along, lanes.size};
      Value rest = marks.load(type, outputs);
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
        if (axis.pad > 0 || (along == dim::width && d == axes.front().d))
          position = select_less(tap, first, none, position);
      }
      const Address place = positions + (lanes.begin - window.origin[along]);
      if (along == dim::channel) return builder.store(position, place);
      const Value zero = like(position, 0);
      builder.store(at_least(position, 0), place);
      builder.store(select_less(position, zero, zero, tensors.small.load(type, outputs)), place + longest_run);
    };
    // Whole blocks of channels need no division to find.
    tiles(builder, window[along], std::max<int64_t>(marks.layout.block, type.lanes), [&](const Span& block) {
      for (int64_t first = 0; first < block.size; first += type.lanes)
        decode_vector({block.begin + first, std::min<int64_t>(type.lanes, block.size - first)});
    });
  }

  const Pooling& pool_;
  const Target& target_;
  bool is_staged_, is_across_;
  Extents box_;
};

}  // namespace

constinit const Variant scatter = Variant::of<Scatter>("scatter");

}  // namespace cj::pool
