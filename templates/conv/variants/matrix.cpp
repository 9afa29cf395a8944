// Products of tiles, as AMX has them: two tiles of pixels by two of filters. A tile's rows are evenly spaced, so it
// runs on from one row of the staged input into the next, and the sums of the positions in between are dropped.
#include "templates/blocks/contraction.h"
#include "templates/conv/leaf.h"
#include "templates/conv/panels.h"

namespace cj::conv {
namespace {

constexpr int64_t side = ir::tile_rows, panel_width = 2 * side;

class Matrix final : public Leaf {
 public:
  static constexpr std::array knobs{Knob{"panels", 1, 1 << 30}, Knob{"rows"}, Knob{"columns"}, Knob{"order", 0, 1}};
  struct Choice {
    int64_t panels, rows, columns;  // in a box
    int64_t order;                  // an Outer
  };

  Matrix(const Convolution& conv, const Target& target, const Choice& choice)
      : Leaf("matrix", conv, target),
        multiplier_(Multiplier::of_tiles(conv.stored).value_or(Multiplier{})),
        depth_(ir::tile_row_bytes / ir::bytes_of(multiplier_.input)),
        panels_{conv.groups, conv.filters(),
                panel_width, round_up(conv.channels(), depth_),
                multiplier_, narrow_input(conv, multiplier_).zero},
        box_(box_extents(conv, std::min(choice.panels * panel_width, conv.filters()),
                         {1, choice.rows, choice.columns})) {
    const Pixels pixels{1, choice.rows, choice.columns};
    grid_ = block_grid(conv, target, 1, box_[dim::channel], pixels, Outer(choice.order));
    source_ = {conv.x, conv.window, {conv.scalar, side}, dim::channel, box_extents(conv, conv.channels(), pixels),
               true};
    Source::Narrow narrow = narrow_input(conv, multiplier_);
    source_.narrow_to(narrow);
    if (objection()) return;
    narrow.slack = side * position_step() + depth_;
    source_.narrow_to(narrow);
  }

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    if (!applies(conv, target)) return {};
    const int64_t panels = ceil_divide(conv.filters(), panel_width);
    std::vector<Choice> choices;
    for (const int64_t sharing : {int64_t{1}, target.threads}) {
      for (const Pixels& box : pixel_boxes(conv, {1, 1, 2 * side}, 2, 1024, target.threads, conv.groups * sharing))
        choices.push_back({ceil_divide(panels, sharing), box.rows, box.columns});
    }
    return choices;
  }

  const char* objection() const {
    if (!applies(conv_, target_)) return "the instruction set has no tiles for this type";
    // What follows the last channel is multiplied by 0, and may be a NaN.
    if (!conv_.is_integer() && conv_.channels() % depth_ != 0) return "the channels have to fill the rows of tiles";
    const int64_t terms = panels_.chunk * conv_.taps();
    if (terms > most_roundings(ir::Scalar::bf16) || !conv_.is_accurate(terms)) return "a sum is too long";
    if (source_.objection()) return source_.objection();
    if (box_[dim::height] > 1 && row_distance() % conv_.window[dim::width].stride != 0)
      return "the rows of a box do not go on into each other";
    return real(positions(box_)) * panel_width > most_box_elements ? "a box is too large" : nullptr;
  }

  void count(const Tally& tally) const {
    panels_.count(tally, conv_);
    const BlockTally block = count_blocks(tally, volume(conv_.y.extents) / volume(box_));
    const double tiles = real(ceil_divide(positions(box_), side)),
                 vectors = real(ceil_divide(box_[dim::channel], side));
    const double steps = real(conv_.taps() * (panels_.chunk / depth_));
    block.computing.add(Price::tile_product, tiles * vectors * steps);
    block.computing.add(Price::tile_move, tiles * vectors);
    // Each product takes one new tile.
    const double tile_bytes = side * ir::tile_row_bytes, w_bytes = vectors * steps * tile_bytes;
    block.fetching.stream(tiles * vectors * steps * tile_bytes, source_.bytes() + 2 * steps * tile_bytes);
    block.fetching.fetch(w_bytes, grid_.boxes() > grid_.tasks() ? w_bytes + source_.bytes() : filter_footprint());
    source_.count_staging(block.staging);
    count_reading(block.reading, Price::direct_read);
    Sink{{conv_.scalar, side}, dim::channel, box_, true}.count(block.finishing, conv_.y, conv_.epilogue);
    count_writing(block.finishing.meanwhile(), box_);
  }

  Packed pack(const Context& context) const override { return {panels_.pack(context)}; }

  Compute open(const Task& task) const override {
    Builder& builder = task.context.builder;
    const Address zeros = builder.task_scratch("zeros", conv_.scalar, side);
    builder.store(builder.constant({conv_.scalar, side}, 0), zeros);
    Layout layout = dense_layout(box_, channels_last);
    layout.strides = {0, 1, 0, pitch() * panel_width, panel_width};
    const Tensor sums{
        &builder, builder.task_scratch("sums", conv_.scalar, round_up(positions(box_), side) * panel_width), layout};
    return [=, this](const Span& group, const Box& box) { compute(task, zeros, sums, group.begin, box); };
  }

 private:
  static bool applies(const Convolution& conv, const Target& target) {
    return includes(extensions_for(conv.stored, target.extensions), Extensions::tiles);
  }

  /// From the inputs of one row of outputs to those of the next, in staged pixels.
  int64_t row_distance() const { return source_.reach()[dim::width] * conv_.window[dim::height].stride; }
  /// The same in positions, which are the rows of tiles.
  int64_t pitch() const {
    return box_[dim::height] > 1 ? row_distance() / conv_.window[dim::width].stride : box_[dim::width];
  }
  int64_t positions(const Extents& box) const { return (box[dim::height] - 1) * pitch() + box[dim::width]; }
  /// In staged elements.
  int64_t position_step() const {
    const int d = box_[dim::height] > 1 ? dim::height : dim::width;
    return source_.copy_layout().strides[d] * conv_.window[d].stride / (d == dim::height ? pitch() : 1);
  }

  void compute(const Task& task, const Address& zeros, const Tensor& sums, const Index& group, const Box& box) const {
    const Context& context = task.context;
    Builder& builder = context.builder;
    const Box inputs = box.with(dim::channel, {group * conv_.channels(), conv_.channels()});
    Point corner = inputs.origin;
    for (int d = first_axis; d < rank; ++d) corner[d] = conv_.window[d].position(corner[d], 0);
    const Tensor staged = task.read(inputs);
    tiles(builder, box[dim::channel], panel_width, [&](const Span& filters) {
      const Address part = panels_.start(context, task.packed[0], group, filters.begin);
      const std::optional<Address> first_sums = panels_.first_sums(conv_, part);
      const int vectors = filters.size > side ? 2 : 1;
      tiles(builder, {0, ceil_divide(positions(box.extents), side)}, 2, [&](const Span& pair) {
        const auto for_each_sum = [&](const std::function<void(int, int)>& body) {
          for (int i = 0; i < pair.size * vectors; ++i) body(i / vectors, i % vectors);
        };
        for_each_sum(
            [&](int i, int j) { builder.load_tile(2 * i + j, first_sums ? *first_sums + j * depth_ : zeros, 0); });
        const Tensor x{&builder, staged.at(corner) + pair.begin * (side * position_step()), staged.layout},
            w = panels_.part(context, part);
        for_each_step(builder, [&](const Point& in_w, const Point& in_x) {
          constexpr int of_x = 4, of_w = 6;
          for_each_sum([&](int i, int j) {
            if (j == 0) builder.load_tile(of_x + i, x.at(in_x) + i * side * position_step(), position_step());
            if (i == 0) builder.load_tile(of_w + j, w.at(in_w) + j * depth_, 2 * depth_);
            builder.add_tile_product(multiplier_.op, 2 * i + j, of_x + i, of_w + j);
          });
        });
        for_each_sum([&](int i, int j) {
          builder.store_tile(2 * i + j, sums.base + ((pair.begin + i) * panel_width + j) * side, panel_width);
        });
      });
      const Box written = box.with(dim::channel, {group * conv_.filters() + filters.begin, filters.size});
      context.result.finish(target_, conv_.scalar, sums.placed_at(written.origin), written);
    });
  }

  /// For each tap, and each tile's worth of channels.
  void for_each_step(Builder& builder, const std::function<void(const Point& in_w, const Point& in_x)>& body) const {
    Extents steps = conv_.w.extents;
    steps[dim::batch] = 1;
    steps[dim::channel] = panels_.chunk / depth_;
    for_each_point(builder, dense_layout(steps, channels_last), Box(steps), [&](Point tap) {
      tap[dim::channel] = tap[dim::channel] * depth_;
      Point offset = tap;
      for (int d = first_axis; d < rank; ++d) offset[d] = tap[d] * conv_.window[d].dilation;
      body(tap, offset);
    });
  }

  Multiplier multiplier_;
  int64_t depth_;  // the channels in a row of a tile
  Panels panels_;
  Extents box_;  // the largest
};

}  // namespace

constinit const Variant matrix = Variant::of<Matrix>("matrix");

}  // namespace cj::conv
