// The gradient of max pooling from its indices, one row of windows at a time. Its work does not grow with the
// windows' size, and a flat index may name any position of its plane.
#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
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

  const char* objection() const {
    if (!is_staged_ && (!pitch(pool_.large) || pool_.accumulate != 0 || pool_.working_scalar(target_) != pool_.scalar))
      return "these sums have to be staged";
    if (is_compact() && (pool_.taps() > 0x1p20 || real(plane()) > 0x1p24))
      return "the positions are too large to work out in f32";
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
    output.add(Price::flat_index);
    output.add(Price::flat_window, 1 / planes);
    if (is_compact()) count_decoding(output);
    output.times(Price::pool_scattered_write).fetch(cache_line_bytes, box_bytes);
    if (dx.step(dim::channel) != 1) output.add(Price::scatter_plane, planes);
    if (dx.step(dim::channel) != 1) output.fetch(cache_line_bytes, 3 * planes * cache_line_bytes);
  }

  void build(const Tensors& tensors) const {
    Builder& builder = tensors.builder;
    const Type type{pool_.working_scalar(target_), 1};
    grid_of(pool_.inputs, box_, target_.threads).drive(builder, "scatter", ir::Phase::run, [&] {
      const Tensor buffer = is_staged_ ? task_buffer(builder, "sums", type.scalar, sums_layout()) : Tensor{};
      const auto decoded = [&](const char* name) { return task_buffer(builder, name, type.scalar, decoded_layout()); };
      const Buffers buffers = is_compact()
                                  ? Buffers{task_buffer(builder, "taps", type.scalar,
                                                        {{3, 1, 1, 1, most_columns}, {most_columns, 0, 0, 0, 1}}),
                                            decoded("positions"), decoded("dy")}
                                  : Buffers{};
      return [&, buffer, buffers](const Grid::Spans& at) {
        const Box box(at);
        const Tensor sums = is_staged_ ? buffer.placed_at(box.origin) : tensors.large;
        clear(sums, box);
        const Box windows = Box(pool_.outputs).with(dim::batch, at[0]).with(dim::channel, at[1]);
        is_compact() ? scatter_compact(tensors, buffers, sums, windows) : scatter_flat(tensors, sums, windows);
        if (is_staged_) copy_box(target_, type.scalar, sums, box, tensors.large, pool_.accumulate);
      };
    });
  }

 private:
  static constexpr int64_t most_columns = 256, most_decoded = 1024;

  /// Along an axis, for some windows: the taps that lie inside, and where the first of those does.
  using Taps = std::array<Value, 3>;
  /// Those of some columns, and the flat indices and the gradients of a run of those columns.
  struct Buffers {
    Tensor taps, positions, dy;
  };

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

  void add(const Tensor& sums, const Point& output, const Index& position, const Address& dy) const {
    Builder& builder = *sums.builder;
    const Type type{pool_.working_scalar(target_), 1};
    const Address sum = sums.at({output[dim::batch], output[dim::channel]}) + position * pitch(sums.layout).value_or(0);
    const Value term = builder.load(type, dy);
    builder.store(term + builder.load(type, sum), sum);
  }

  void scatter_flat(const Tensors& tensors, const Tensor& sums, const Box& windows) const {
    Builder& builder = tensors.builder;
    const int64_t planes = windows.extents[dim::channel];
    for_each_patch(builder, windows, dim::channel, 1, 1, planes, [&](const Box& window) {
      reduce(builder, pool_.working_scalar(target_), planes, 1, {}, [&](const Index& i) {
        const Point output = moved(window.origin, dim::channel, i);
        const Index position = builder.fetch(tensors.marks.value_or(Tensor{}).at(output), {});
        builder.guard(position, {0, plane() - 1}, [&] { add(sums, output, position, tensors.small.at(output)); });
      });
    });
  }

  Extents decoded_box() const {
    const int64_t planes = box_[dim::channel];
    return {1, planes, 1, 1,
            std::min({pool_.outputs[dim::width], most_columns, std::max<int64_t>(most_decoded / planes, 1)})};
  }
  Layout decoded_layout() const {
    const bool by_channel = box_[dim::channel] > 1 && pool_.marks.value_or(Layout{}).step(dim::channel) == 1;
    return dense_layout(decoded_box(), by_channel ? channels_last : channels_first);
  }

  void count_decoding(const Tally& output) const {
    constexpr double operations = 8;  // for each axis
    const Extents box = decoded_box();
    const int64_t run = box[decoded_layout().fastest(box)];
    const double vectors =
        real(ceil_divide(run, vector_for(target_, pool_.working_scalar(target_), run).lanes)) / real(run);
    const auto axes = std::ranges::count_if(pool_.bins, [](const Bins& bins) { return bins.axis != Axis{}; });
    output.times(vectors).issue(operations * real(axes), 5, 2);
    output.add(Price::compact_window, 1 / real(box[dim::channel] * std::min(pool_.outputs[dim::width], most_columns)));
    // In planes that have left the cache, each row that a window meets is a stream.
    if (pool_.large.step(dim::channel) != 1 && volume(box_) * ir::bytes_of(pool_.scalar) > real(target_.l2_bytes))
      output.add(Price::scatter_plane,
                 real(box[dim::channel] * pool_.bins[dim::depth].overlap()) * real(pool_.bins[dim::height].overlap()));
    // Overlapping windows often add to one input, and then wait for each other.
    if (pool_.bins[dim::width].overlap() > 1) output.add(Price::compact_index, 1 / real(box[dim::channel]));
  }

  Taps taps_of(Builder& builder, Type type, int d, const Index& window) const {
    const Bins& bins = pool_.bins[d];
    const auto [first, end] = bins.taps_inside(builder, window);
    const Index start = bins.start(builder, window) + first * bins.axis.dilation;
    return {builder.number(type, first), builder.number(type, end), builder.number(type, start)};
  }

  void scatter_compact(const Tensors& tensors, const Buffers& buffers, const Tensor& sums, const Box& windows) const {
    Builder& builder = tensors.builder;
    const ir::Scalar scalar = pool_.working_scalar(target_);
    tiles(builder, windows[dim::width], most_columns, [&](const Span& columns) {
      const Tensor taps = buffers.taps.placed_at(moved({}, dim::width, columns.begin));
      tiles(builder, columns, 1, [&](const Span& column) {
        for (int64_t i = 0; const Value number : taps_of(builder, {scalar, 1}, dim::width, column.begin))
          builder.store(number, taps.at({i++, 0, 0, 0, column.begin}));
      });
      const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
        tiles(builder, whole, decoded_box()[d], proceed);
      };
      for_each_part({}, windows.with(dim::width, columns), cut, [&](const Box& run) {
        const Buffers own{taps, buffers.positions.placed_at(run.origin), buffers.dy.placed_at(run.origin)};
        decode(tensors, own, run);
        // The planes take turns, so that consecutive additions go to different places.
        const int inner = run.extents[dim::channel] > 1 ? dim::channel : dim::width;
        builder.loop(inner == dim::channel ? run.extents[dim::width] : 1, [&](const Index& column) {
          reduce(builder, scalar, run.extents[inner], 1, {}, [&](const Index& i) {
            const Point output = moved(moved(run.origin, dim::width, column), inner, i);
            add(sums, output, builder.fetch_trusted(own.positions.at(output), {0, plane() - 1}), own.dy.at(output));
          });
        });
      });
    });
  }

  /// Turns compact indices into flat ones. One that names no input becomes 0, and so does its gradient.
  void decode(const Tensors& tensors, const Buffers& buffers, const Box& run) const {
    Builder& builder = tensors.builder;
    const int along = buffers.positions.layout.fastest(run.extents) == dim::channel ? dim::channel : dim::width;
    const Type type = vector_for(target_, pool_.working_scalar(target_), run.extents[along]);
    std::vector<std::pair<int, Taps>> outer;
    for (const int d : {dim::depth, dim::height}) {
      if (pool_.bins[d].axis != Axis{}) outer.emplace_back(d, taps_of(builder, type, d, run.origin[d]));
    }
    const auto cut = [&](int d, const Span& whole, const SpanBody& proceed) {
      tiles(builder, whole, d == along ? type.lanes : 1, proceed);
    };
    for_each_part(buffers.positions.layout, run, cut, [&](const Box& vector) {
      const Lanes lanes{vector.origin, along, vector.extents[along]};
      Value rest = tensors.marks.value_or(Tensor{}).load(type, lanes), position;
      const auto descend = [&](int d, const Taps& taps) {
        const auto& [first, end, start] = taps;
        const Axis& axis = pool_.bins[d].axis;
        const double step = real(pool_.index_step(d));
        const Value tap = step == 1 ? rest : builder.compute(ir::Op::round, (rest + (1 - step) / 2) * (1 / step));
        rest = multiply_add(tap, -step, rest);
        const Value within = multiply_add(tap - first, real(axis.dilation), start), none = like(tap, -INFINITY);
        const Value next = position.builder ? multiply_add(position, real(axis.input), within) : within;
        position = select_less(tap, first, none, select_less(tap, end, next, none));
      };
      for (const auto& [d, taps] : outer) descend(d, taps);
      const auto of_columns = [&](int64_t i) {
        return buffers.taps.load(type, {{i, 0, 0, 0, lanes.first[dim::width]}, along, lanes.count});
      };
      descend(dim::width, {of_columns(0), of_columns(1), of_columns(2)});
      const Value zero = like(position, 0);
      buffers.positions.store(at_least(position, 0), lanes);
      buffers.dy.store(select_less(position, zero, zero, tensors.small.load(type, lanes)), lanes);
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
