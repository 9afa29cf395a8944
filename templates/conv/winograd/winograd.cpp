#include "templates/conv/winograd/winograd.h"

#include "templates/conv/winograd/safe_range.h"

namespace cj::conv {
namespace {

void if_filter_is_transformed(const Context& context, const Builder::Body& body, const Builder::Body& otherwise = {}) {
  if (!context.needs_plain_sums) fail(Fault::internal, "the filter has not been screened");
  context.builder.guard(context.builder.fetch(*context.needs_plain_sums, {0, 1}), {0, 0}, body, otherwise);
}

}  // namespace

/// The leaf with its scratch in one task.
class Winograd::Open final : Winograd {
 public:
  Open(const Winograd& leaf, const Task& task)
      : Winograd(leaf),
        task_(task),
        builder_(task.context.builder),
        inputs_(task.context, leaf.source_, task.read, patches_, &Algorithm::input, clipped(conv_.channels())),
        products_(builder_, "products", patches_, count_, block_),
        half_way_(patches_.half_way(builder_, target_)),
        guard_(task.context, patches_, clipped(conv_.channels())),
        fallback_(conv_, target_, fallback_choice()),
        read_for_fallback_(fallback_.source().open(target_, task.context.x)),
        plain_sums_(
            task_buffer(builder_, "plain_sums", conv_.scalar, dense_layout(with_channels(block_), channels_last))) {}

  void operator()(const Span& group, const Box& box) const {
    const Box inputs = box.with(dim::channel, {group.begin * conv_.channels(), conv_.channels()});
    if_filter_is_transformed(task_.context, [&] { guard_.judge(inputs_, inputs); }, [&] { guard_.suspect_all(box); });
    const int64_t patches = patches_.count(box.extents);
    const Index suspects = guard_.suspects(0, patches - 1);
    // A NaN is fetched as the least number.
    const Index needs_fallback = is_redone() ? builder_.fetch(guard_.poison(), {-1, 0}) + 1 : suspects;
    Tensor staged;
    builder_.guard(needs_fallback, {.min = 1}, [&] { staged = read_for_fallback_(inputs); });
    tiles(builder_, box[dim::channel], block_, [&](const Span& filters) {
      const Box block = box.with(dim::channel, filters),
                written = box.with(dim::channel, {group.begin * conv_.filters() + filters.begin, filters.size});
      builder_.guard(suspects, {.max = patches - 1},
                     [&] { multiply(group.begin * blocks() + builder_.divide(filters.begin, block_), block); });
      builder_.guard(needs_fallback, {.min = 1},
                     [&] { sum_suspects(staged, plain_sums_.placed_at(written.origin), group.begin, block); });
      write_outputs(written);
    });
  }

 private:
  /// Merged phases sum again every row that is not finite. So if no suspect of a box has a finite norm, it is enough to
  /// write NaN.
  bool is_redone() const { return std::ranges::any_of(conv_.window, &Axis::has_filler); }

  /// Has the fallback compute those of its tiles that meet a suspect patch.
  void sum_suspects(const Tensor& x, const Tensor& sums, const Index& group, const Box& box) const {
    const Packed packed(task_.packed.begin() + 1, task_.packed.end());
    const auto keep = [&](const Box&, const std::vector<Sum>& tile, const Index& chunk) {
      keep_sums(sums, tile, chunk);
    };
    const auto if_suspect = [&](const Box& tile, const Builder::Body& compute) {
      const auto [first, last] = patches_.meeting(builder_, box, tile);
      builder_.guard(guard_.suspects(first, last), {.min = 1}, compute);
    };
    fallback_.compute({task_.context, packed, [&](const Box&) { return x; }, {keep, [](const Box&) {}}}, group, box,
                      if_suspect);
  }

  /// The filter lies by group, block, point, panel, piece, channel and filter.
  void multiply(const Index& block, const Box& box) const {
    builder_.loop(points(), [&](const Index& point) {
      tiles(builder_, {0, box.extents[dim::channel]}, width_, [&](const Span& filters) {
        const int64_t vectors = ceil_divide(filters.size, out_type_.lanes);
        const Address panel = task_.packed[0] + block * block_elements() + (point * block_ + filters.begin) * terms();
        tiles(builder_, {0, patches_.count(box.extents)}, patches_.run(box.extents), [&](const Span& run) {
          even_tiles(builder_, run, choice_.tile, [&](const Span& tile) {
            const RegisterTile sums(builder_, out_type_, tile.size, vectors);
            builder_.loop(patches_.pieces(), [&](const Index& piece) {
              patches_.if_read(builder_, box, run.begin, piece, [&](const Index& first) {
                const auto add = [&] {
                  add_piece(sums, panel + piece * conv_.channels() * width_, point, box, tile,
                            first + tile.begin - run.begin);
                };
                patches_.pieces() > 1 ? add_as_one_part(sums.all(), add) : add();
              });
            });
            for (int64_t i = 0; i < tile.size * vectors; ++i) {
              builder_.store(
                  sums.sum(i / vectors, i % vectors),
                  products_.at(point, tile.begin + i / vectors, filters.begin + i % vectors * out_type_.lanes));
            }
          });
        });
      });
    });
  }

  void add_piece(const RegisterTile& sums, const Address& piece, const Index& point, const Box& box, const Span& tile,
                 const Index& first_input) const {
    const int64_t channels = conv_.channels(), patches = patches_.count(box.extents);
    // Each tile fetches its share of the next panel.
    const Lookahead next{piece + terms() * width_ + tile.begin * (channels * width_ / patches),
                         ceil_divide(width_ * tile.size, patches)};
    sums.reduce(channels, choice_.fetch_w ? std::vector{next} : std::vector<Lookahead>{}, [&](const Index& channel) {
      const std::vector<Value> weights = sums.load_vectors(piece + channel * width_);
      for (int64_t i = 0; i < tile.size; ++i)
        sums.add_products(i, inputs_.spectrum.at(point, first_input + i, channel), weights);
    });
  }

  /// Each patch is transformed back from its products, or taken from the plain sums if it is suspect.
  void write_outputs(const Box& box) const {
    const PatchAxis &down = patches_[dim::height], &across = patches_[dim::width];
    const int64_t together = sink_.is_buffered ? out_type_.lanes : block_;
    tiles(builder_, box[dim::channel], together, [&](const Span& filters) {
      const Box part = box.with(dim::channel, filters);
      const Transform transform(builder_, target_, out_type_, patches_.vertical().output, patches_.horizontal().output,
                                half_way_);
      patches_.for_each(builder_, part, out_type_, [&](const Lanes& patch, const Index& number) {
        const auto put = [&](const Index& row, const Index& column, const std::function<Value(const Point&)>& sum) {
          const Lanes lanes{
              moved(moved(patch.first, dim::height, row * down.spacing()), dim::width, column * across.spacing()),
              dim::channel, patch.count};
          builder_.guard(lanes.first[dim::height], {.max = conv_.y.extents[dim::height] - 1}, [&] {
            builder_.guard(lanes.first[dim::width], {.max = conv_.y.extents[dim::width] - 1},
                           [&] { task_.sink.put(part, {{sum(lanes.first), lanes}}, 0); });
          });
        };
        const auto source = [&](int row, const Index& column) {
          return builder_.load(out_type_, products_.at(column + row * patches_.horizontal().points(), number,
                                                       patch.first[dim::channel] - box.origin[dim::channel]));
        };
        const auto transform_back = [&] {
          transform(source, [&](const Index& row, int column, Value value) {
            put(row, column, [&](const Point&) { return value * (1 / SafeRange(conv_.scalar).filter_scale); });
          });
        };
        const auto take_plain_sums = [&] {
          const auto load = [&](const Point& at) {
            const Value sum = builder_.load(out_type_, plain_sums_.placed_at(box.origin).at(at));
            return is_redone() ? sum + builder_.broadcast(out_type_, guard_.poison()) : sum;
          };
          builder_.loop(down.outputs, [&](const Index& row) {
            builder_.loop(across.outputs, [&](const Index& column) { put(row, column, load); });
          });
        };
        builder_.guard(guard_.suspects(number, number), {.max = 0}, transform_back, take_plain_sums);
      });
      task_.sink.flush(part);
    });
  }

  Task task_;
  Builder& builder_;
  InputTransform inputs_;
  Spectrum products_;
  Address half_way_;
  PatchGuard guard_;
  Direct fallback_;
  Source::Read read_for_fallback_;
  Tensor plain_sums_;
};

Winograd::Winograd(const Convolution& conv, const Target& target, const Choice& choice)
    : Leaf("winograd", conv, target),
      choice_(choice),
      patches_(conv, choice.down, choice.across),
      out_type_(vector_for(target, conv.scalar, conv.filters())),
      width_(choice.vectors * out_type_.lanes),
      block_(width_ * std::min(choice.panels, ceil_divide(conv.filters(), width_))),
      box_(patches_.whole(box_extents(conv, 1, choice.box))),
      count_(patches_.count(clipped(1))) {
  grid_ = grid_for(filters_per_task());
  source_ = InputTransform::source_for(target, conv.scalar, conv.x, patches_.window(), with_channels(conv.channels()));
  sink_ = sink_for(out_type_, dim::channel, with_channels(out_type_.lanes));
}

Leaf::Packed Winograd::pack(const Context& context) const {
  Packed packed{context.filter_memory(
      checked_multiply(conv_.groups * blocks(), block_elements()),
      fmt::format("winograd {} {} {} {} {} {}", choice_.down, choice_.across, conv_.window[dim::height].stride,
                  conv_.window[dim::width].stride, width_, block_))};
  transform_filter(context, packed[0]);
  if (conv_.is_filter_constant) packed.push_back(Direct(conv_, target_, fallback_choice()).pack(context).front());
  return packed;
}

Leaf::Compute Winograd::open(const Task& task) const {
  return [open = std::make_shared<const Open>(*this, task)](const Span& group, const Box& box) { (*open)(group, box); };
}

void Winograd::transform_filter(const Context& context, const Address& filter) const {
  Builder& builder = context.builder;
  const Layout layout = part_layout();
  const Grid grid({{conv_.groups, 1}, {conv_.filters(), width_}, {conv_.channels(), layout.extents[dim::channel]}},
                  target_.threads);
  builder.stage("transform_filter", context.filter_phase(), grid.tasks(), [&](const Index& task) {
    const Tensor part = task_buffer(builder, "part", conv_.scalar, layout);
    // The zeros that fill the last piece come first if the filter is flipped.
    Tensor taps = part;
    for (int d = first_axis; conv_.is_flipped && d < rank; ++d)
      taps.base.offset.add(layout.extents[d] - conv_.w.extents[d], layout.strides[d]);
    const Address half_way = patches_.half_way(builder, target_);
    const auto transform_box = [&](const Grid::Spans& at) {
      const Span &group = at[0], &panel = at[1], &channels = at[2];
      const Address start = filter + (group.begin * blocks() + builder.divide(panel.begin, block_)) * block_elements() +
                            builder.modulo(panel.begin, block_) * terms();
      tiles(builder, {0, panel.size}, out_type_.lanes, [&](const Span& vector) {
        const Box box = Box(conv_.w.extents)
                            .with(dim::batch, {group.begin * conv_.filters() + panel.begin + vector.begin, vector.size})
                            .with(dim::channel, channels);
        if (vector.size < out_type_.lanes || patches_.window() != conv_.window)
          clear_box(target_, conv_.scalar, part, Box(layout.extents));
        copy_box(target_, conv_.scalar, context.filters_of(group.begin), box, taps.placed_at(box.origin));
        const Transform transform(builder, target_, out_type_, patches_.vertical().filter, patches_.horizontal().filter,
                                  half_way);
        builder.loop(patches_.pieces(), [&](const Index& piece) {
          const Point first = patches_.first_tap(builder, piece);
          builder.loop(channels.size, [&](const Index& channel) {
            const auto source = [&](int row, const Index& column) {
              Point tap = moved(moved(moved(first, dim::channel, channel), dim::height, row), dim::width, column);
              for (int d = first_axis; d < rank; ++d) tap[d] = conv_.tap(d, tap[d]);
              return builder.load(out_type_, taps.at(tap)) * SafeRange(conv_.scalar).filter_scale;
            };
            transform(source, [&](const Index& row, int column, Value value) {
              const Index point = row * patches_.horizontal().points() + column;
              const Index term = piece * conv_.channels() + channels.begin + channel;
              builder.store(value, start + point * (block_ * terms()) + term * width_ + vector.begin);
            });
          });
        });
      });
    };
    if_filter_is_transformed(context, [&] { grid.for_each_box(builder, task, transform_box); });
  });
}

constinit const Variant winograd = Variant::of<Winograd>("winograd");

}  // namespace cj::conv
