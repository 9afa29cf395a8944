// F(2×2, 3×3) on integers. With the filter's transform doubled along each axis all operands fit 16 bits, and the result
// is exactly four times the sum. The transforms work on words that hold two channels as low + 65536·high, which
// additions and subtractions keep. Channels 4k and 4k + 2 share a word, as do 4k + 1 and 4k + 3, since that is how
// four bytes come apart.
#include "templates/blocks/contraction.h"
#include "templates/conv/leaf.h"

namespace cj::conv {
namespace {

constexpr int64_t side = 4, points = side * side;
constexpr Multiplier of_halves{ir::Op::dot_halves, ir::Scalar::s16};

using Line = std::function<Value(int)>;
/// Element i of the transform of a line.
using Map = Value (*)(const Line&, int i);

/// Reads the line in order, so that the code is the same with every compiler.
Value combine(const Line& line, int first, std::initializer_list<std::pair<ir::Op, int>> rest) {
  Value sum = line(first);
  for (const auto& [op, next] : rest) sum = sum.builder->compute(op, sum, line(next));
  return sum;
}

constexpr ir::Op plus = ir::Op::add, minus = ir::Op::subtract;

Value input_map(const Line& line, int i) {
  return combine(line, std::array{0, 1, 2, 1}.at(i), {{i == 1 ? plus : minus, std::array{2, 2, 1, 3}.at(i)}});
}
Value filter_map(const Line& line, int i) {
  if (i == 1 || i == 2) return combine(line, 0, {{i == 1 ? plus : minus, 1}, {plus, 2}});
  return line(i == 0 ? 0 : 2) << 1;
}
Value output_map(const Line& line, int i) {
  return combine(line, i, {{i == 0 ? plus : minus, i + 1}, {i == 0 ? plus : minus, i + 2}});
}

/// Maps both axes of a square, a row of results at a time.
void transform(Map map, int inputs, int64_t rows, int64_t columns, const std::function<Value(int, int)>& load,
               const std::function<void(int, int, Value)>& take) {
  for (int i = 0; i < rows; ++i) {
    std::vector<Value> row(inputs);
    for (int j = 0; j < inputs; ++j) row[j] = map([&](int k) { return load(k, j); }, i);
    for (int j = 0; j < columns; ++j) take(i, j, map([&](int k) { return row[k]; }, j));
  }
}

/// Two signed halves, less `offset` each. A negative low one has borrowed from the high one, and gives that back.
Value as_halves(Value pair, int64_t offset = 0) {
  const Value raised = pair + ir::constant_of(ir::Scalar::u32, 0x8000 - offset * 0x10001);
  return raised ^ like(raised, 0x8000);
}

/// Of a signed multiple of 4.
Value quarter(Value sum) { return ((sum + 0x1p31) >> 2) + ir::constant_of(ir::Scalar::u32, -(1 << 29)); }

class IntegerWinograd final : public Leaf {
 public:
  static constexpr std::array knobs{Knob{"tile", 1, 30}, Knob{"vectors", 1, 8}, Knob{"panels", 1, 1 << 30},
                                    Knob{"rows", 1, 1 << 20}, Knob{"columns", 1, 1 << 20}};
  struct Choice {
    int64_t tile, vectors;          // patches and vectors of filters in a register tile
    int64_t panels, rows, columns;  // in a box
  };

  IntegerWinograd(const Convolution& conv, const Target& target, const Choice& choice)
      : Leaf("winograd", conv, target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.filters())),
        width_(choice.vectors * type_.lanes),
        filters_(std::min(choice.panels * width_, conv.filters())),
        quads_(ceil_divide(conv.channels(), 4)),
        narrow_(narrow_input(conv, {ir::Op::dot_bytes, ir::Scalar::u8})),
        box_(whole(box_extents(conv, conv.channels(), {1, choice.rows, choice.columns}))) {
    grid_ = block_grid(conv, target, 1, filters_, {1, box_[dim::height], box_[dim::width]}, Outer::filters);
    source_ = {conv.x, conv.window, type_, dim::channel, box_, true};
    source_.narrow_to(narrow_);
    sink_ = sink_for(type_, dim::channel, {1, std::min(width_, filters_), 1, box_[dim::height], box_[dim::width]});
  }

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    if (objection_to(conv)) return {};
    const int64_t all_vectors = ceil_divide(conv.filters(), vector_for(target, conv.scalar, conv.filters()).lanes);
    std::vector<Choice> choices;
    for (const int64_t sharing : {int64_t{1}, target.threads}) {
      for (const Pixels& box : pixel_boxes(conv, {1, 2, 14}, 2, 1024, target.threads, conv.groups * sharing)) {
        const auto [tile, vectors] =
            best_tile(of_halves.leaves(target), patches(box_extents(conv, 1, box)), all_vectors);
        choices.push_back({tile, vectors, ceil_divide(all_vectors, vectors * sharing), box.rows, box.columns});
      }
    }
    return choices;
  }

  const char* objection() const {
    if (objection_to(conv_)) return objection_to(conv_);
    if (choice_.tile > max_tile_rows(of_halves.leaves(target_), choice_.vectors))
      return "the tile does not fit the registers";
    if (real(points * patches(box_)) * real(pitch() + width_) > most_box_elements) return "a box is too large";
    return source_.objection();
  }

  void count(const Tally& tally) const {
    const int64_t count = patches(box_), vectors = ceil_divide(filters_, type_.lanes);
    const double panels = real(ceil_divide(filters_, width_)), tiles = real(ceil_divide(count, choice_.tile));
    const double panel_bytes = real(2 * panel_elements()), w_bytes = panel_bytes * panels;
    const double x_bytes = real(4 * points * count * pitch()), product_bytes = real(4 * points * count * width_);
    if (!conv_.is_filter_constant) {
      const double stores = w_bytes * real(conv_.groups * conv_.filters()) / real(filters_ * 4 * type_.lanes);
      tally.step("pack").times(stores / real(target_.threads)).issue(16, 8, 2);
    }
    const Extents& y = conv_.y.extents;
    const double boxes = real(y[dim::batch] * y[dim::channel] * y[dim::depth] * patches(y)) / real(count * filters_);
    const BlockTally block = count_blocks(tally, boxes);
    source_.count_staging(block.staging);
    count_reading(block.reading, Price::transform_read);
    block.staging.times(real(2 * points * count * ceil_divide(quads_, vector_for(target_, conv_.scalar, quads_).lanes)))
        .issue(5, 2, 1);
    block.reading.times(Price::transform_write).fetch(x_bytes, x_bytes + w_bytes);

    const Tally steps = block.computing.times(real(points * 2 * quads_));
    steps.contraction(count, choice_.tile, vectors, choice_.vectors);
    if (of_halves.adds_apart(target_)) steps.add(Price::separate_addition, real(count * vectors));
    block.computing.add(Price::tile, points * tiles * panels);
    block.computing.add(Price::winograd_sum, real(points * count * vectors));
    block.fetching.times(Price::winograd_filter_read)
        .times(std::max(1.0, real(grid_.boxes()) / boxes))
        .fetch(w_bytes, grid_.boxes() > grid_.tasks() ? w_bytes + x_bytes : filter_footprint() + w_bytes);
    block.fetching.stream(x_bytes * panels, x_bytes + panel_bytes + product_bytes);
    block.fetching.times(Price::winograd_product_write)
        .fetch(product_bytes * panels, x_bytes + panel_bytes + product_bytes);
    block.computing.times(Price::winograd_overflow).overflow(x_bytes + panel_bytes + product_bytes);

    const Tally finishing = block.finishing.times(panels);
    finishing.times(real(count * choice_.vectors)).issue(24, 24);
    count_finishing(finishing);
    count_writing(block.writing.times(panels), sink_.largest_box);
  }

  /// The filter lies by group, panel, point, word of channels and filter.
  Packed pack(const Context& context) const override {
    Builder& builder = context.builder;
    constexpr int64_t channels_at_once = 32;
    const Address memory = context.filter_memory(conv_.groups * ceil_divide(conv_.filters(), width_) * panel_elements(),
                                                 fmt::format("integer winograd {}", width_), ir::Scalar::s16);
    const Grid grid({{conv_.groups, 1}, {conv_.filters(), type_.lanes}, {conv_.channels(), channels_at_once}},
                    target_.threads);
    grid.drive(builder, "transform_filter", context.filter_phase(), [&] {
      const Layout layout = buffer_layout(type_, dim::batch, {type_.lanes, channels_at_once, 1, 3, 3});
      const Tensor part = task_buffer(builder, "part", conv_.scalar, layout);
      return [&, part](const Grid::Spans& at) {
        const Span &group = at[0], &filters = at[1], &channels = at[2];
        const Box box = Box(conv_.w.extents)
                            .with(dim::batch, {group.begin * conv_.filters() + filters.begin, filters.size})
                            .with(dim::channel, channels);
        if (box.extents != part.layout.extents) clear_box(target_, conv_.scalar, part, Box(part.layout.extents));
        copy_box(target_, conv_.scalar, context.filters_of(group.begin), box, part.placed_at(box.origin));
        transform_filter(part, ceil_divide(channels.size, 4),
                         panel_at(builder, memory, group.begin, filters.begin) +
                             (builder.divide(channels.begin, 4) * width_ + builder.modulo(filters.begin, width_)) * 2);
      };
    });
    return {memory};
  }

  Compute open(const Task& task) const override {
    Builder& builder = task.context.builder;
    const auto matrices = [&](const char* name, int64_t columns) {
      const int64_t slab = odd_lines(conv_.scalar, patches(box_) * columns);
      return Matrices{builder.task_scratch(name, conv_.scalar, points * slab), slab, columns};
    };
    const Matrices inputs = matrices("inputs", pitch()), products = matrices("products", width_);
    return [=, this, &builder](const Span& group, const Box& box) {
      transform_inputs(task, box.with(dim::channel, {group.begin * conv_.channels(), conv_.channels()}), inputs);
      tiles(builder, box[dim::channel], width_, [&](const Span& filters) {
        const Box written = box.with(dim::channel, {group.begin * conv_.filters() + filters.begin, filters.size});
        multiply(builder, inputs, panel_at(builder, task.packed[0], group.begin, filters.begin), written.extents,
                 products);
        write_outputs(task, products, written);
      });
    };
  }

 private:
  /// For each point, with a row of words for each patch.
  struct Matrices {
    Address memory;
    int64_t slab, pitch;
    Address at(const Index& point, const Index& patch, const Index& word) const {
      return memory + point * slab + patch * pitch + word;
    }
  };

  static const char* objection_to(const Convolution& conv) {
    const auto suits = [](const Axis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
    if (!suits(conv.window[dim::height]) || !suits(conv.window[dim::width]) || conv.taps() != 9)
      return "integers need a dense kernel of 3 by 3 at stride 1";
    constexpr int64_t most_channels = INT32_MAX / (4 * 9 * 255 * 128);
    return conv.channels() > most_channels ? "four times a sum may not fit 32 bits" : nullptr;
  }

  static Extents whole(Extents box) {
    for (const int d : {dim::height, dim::width}) box[d] = round_up(box[d], 2);
    return box;
  }
  static int64_t patches(const Extents& box) {
    return ceil_divide(box[dim::height], 2) * ceil_divide(box[dim::width], 2);
  }
  int64_t pitch() const { return odd_lines(conv_.scalar, 2 * quads_); }
  int64_t point_elements() const { return 4 * quads_ * width_; }
  int64_t panel_elements() const { return points * point_elements(); }
  Address panel_at(Builder& builder, const Address& memory, const Index& group, const Index& filter) const {
    return memory + (group * ceil_divide(conv_.filters(), width_) + builder.divide(filter, width_)) * panel_elements();
  }

  /// `body` gets the outputs of a patch, and its number.
  static void for_each_patch(Builder& builder, const Box& box,
                             const std::function<void(const Box&, const Index&)>& body) {
    tiles(builder, box[dim::height], 2, [&](const Span& rows) {
      tiles(builder, box[dim::width], 2, [&](const Span& columns) {
        body(box.with(dim::height, rows).with(dim::width, columns),
             builder.divide(rows.begin - box.origin[dim::height], 2) * ceil_divide(box.extents[dim::width], 2) +
                 builder.divide(columns.begin - box.origin[dim::width], 2));
      });
    });
  }

  void transform_filter(const Tensor& part, int64_t quads, const Address& first) const {
    Builder& builder = *part.builder;
    builder.loop(quads, [&](const Index& quad) {
      builder.loop(2, [&](const Index& parity) {
        const auto load = [&](int row, int column) {
          const Point low{0, quad * 4 + parity, 0, conv_.tap(dim::height, row), conv_.tap(dim::width, column)};
          const Value high = builder.load(type_, part.at(moved(low, dim::channel, 2))) << 16;
          return high + builder.load(type_, part.at(low));
        };
        transform(filter_map, 3, side, side, load, [&](int row, int column, Value pair) {
          builder.store_raw(as_halves(pair),
                            first + (row * side + column) * point_elements() + (parity * quads_ + quad) * (2 * width_),
                            type_.lanes);
        });
      });
    });
  }

  void transform_inputs(const Task& task, Box box, const Matrices& inputs) const {
    Builder& builder = task.context.builder;
    const int lanes = vector_for(target_, conv_.scalar, quads_).lanes;
    box.extents = whole(box.extents);
    const Tensor x = task.read(box);
    for_each_patch(builder, box, [&](const Box& patch, const Index& number) {
      Point corner = patch.origin;
      for (int d = first_axis; d < rank; ++d) corner[d] = conv_.window[d].position(corner[d], 0);
      tiles(builder, {0, quads_}, lanes, [&](const Span& quads) {
        for (const int parity : {0, 1}) {
          const auto load = [&](int row, int column) {
            const Value bytes = builder.load_raw(
                lanes, x.at(moved(moved(corner, dim::height, row), dim::width, column)) + quads.begin * 4, quads.size);
            return (parity == 0 ? bytes : bytes >> 8) & 0x00ff00ff;
          };
          transform(input_map, side, side, side, load, [&](int row, int column, Value pair) {
            // The zero point cancels everywhere else.
            builder.store(as_halves(pair, row == 1 && column == 1 ? 4 * narrow_.zero : 0),
                          inputs.at(row * side + column, number, quads.begin + parity * quads_), quads.size);
          });
        }
      });
    });
  }

  void multiply(Builder& builder, const Matrices& inputs, const Address& panel, const Extents& box,
                const Matrices& products) const {
    const int64_t count = patches(box), vectors = ceil_divide(box[dim::channel], type_.lanes);
    builder.loop(points, [&](const Index& point) {
      const Address weights = panel + point * point_elements();
      even_tiles(builder, {0, count}, choice_.tile, [&](const Span& tile) {
        const RegisterTile sums(builder, type_, tile.size, vectors, of_halves);
        // Each tile fetches its share of the next point's filter.
        const Lookahead next{weights + point_elements() + tile.begin * (point_elements() / count),
                             ceil_divide(2 * width_ * tile.size, count)};
        sums.reduce(2 * quads_, {next}, [&](const Index& word) {
          const std::vector<Value> loaded = sums.load_vectors(weights + word * (2 * width_));
          for (int64_t i = 0; i < tile.size; ++i) sums.add_products(i, inputs.at(point, tile.begin + i, word), loaded);
        });
        for (int64_t i = 0; i < tile.size * vectors; ++i)
          builder.store(sums.all()[i], products.at(point, tile.begin + i / vectors, i % vectors * type_.lanes));
      });
    });
  }

  void write_outputs(const Task& task, const Matrices& products, const Box& box) const {
    Builder& builder = task.context.builder;
    for_each_patch(builder, box, [&](const Box& patch, const Index& number) {
      tiles(builder, {0, box.extents[dim::channel]}, type_.lanes, [&](const Span& filters) {
        const auto load = [&](int row, int column) {
          return builder.load(type_, products.at(row * side + column, number, filters.begin));
        };
        const Point corner = moved(patch.origin, dim::channel, filters.begin);
        transform(output_map, side, patch.extents[dim::height], patch.extents[dim::width], load,
                  [&](int row, int column, Value sum) {
                    task.sink.put(
                        box,
                        {{quarter(sum),
                          {moved(moved(corner, dim::height, row), dim::width, column), dim::channel, filters.size}}},
                        0);
                  });
      });
    });
    task.sink.flush(box);
  }

  Choice choice_;
  Type type_;
  int64_t width_, filters_;  // filters in a panel, and in a box
  int64_t quads_;            // of channels
  Source::Narrow narrow_;
  Extents box_;  // the largest, in whole patches and with all channels
};

}  // namespace

constinit const Variant integer_winograd = Variant::of<IntegerWinograd>("winograd");

}  // namespace cj::conv
