// Winograd's method, transposed: transform patches of x and y, sum their outer products at each point,
// and transform the sums back to taps.
#include <numeric>

#include "templates/conv/gradient/leaf.h"
#include "templates/conv/winograd/spectrum.h"

namespace cj::conv::gradient {
namespace {

class Winograd final : public Leaf {
 public:
  static constexpr std::array knobs{
      Knob{"down", 1, 7}, Knob{"across", 1, 7}, Knob{"tile", 1, 30}, Knob{"vectors", 1, 8}, Knob{"filters"},
      Knob{"channels"},   Knob{"depth"},        Knob{"rows"},        Knob{"columns"},       Knob{"parts"}};
  struct Choice {
    int64_t down, across;       // outputs of one transform, which make a patch
    int64_t tile, vectors;      // channels and vectors of filters in a register tile
    int64_t filters, channels;  // in a block
    Pixels box;
    int64_t parts;
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes, line = line_elements(conv.scalar);
    const auto [tile, vectors] = best_tile(target, conv.channels(), ceil_divide(conv.filters(), lanes));
    std::vector<Choice> choices;
    for (const Patches& patch : Patches::sizes(conv)) {
      for (const auto& [filter_lines, channel_lines] : {std::pair{2, 2}, {4, 4}, {8, 8}, {16, 8}}) {
        if (filter_lines == (patch.pieces() > 1 ? 16 : 2)) continue;  // each piece has sums of its own
        const int64_t filters = std::min(
            balanced_size(conv.filters(), filter_lines * line, std::lcm(vectors * lanes, line)), conv.filters());
        const int64_t channels = std::min(balanced_size(conv.channels(), channel_lines * line, line), conv.channels());
        for (const int64_t parts : part_counts(
                 target, conv.groups * ceil_divide(conv.filters(), filters) * ceil_divide(conv.channels(), channels))) {
          for (const Pixels& box : patch.boxes(16, parts)) {
            choices.push_back(
                {patch[dim::height].outputs, patch[dim::width].outputs, tile, vectors, filters, channels, box, parts});
          }
        }
      }
    }
    return choices;
  }

  Winograd(const Convolution& conv, const Target& target, const Choice& choice)
      : Leaf("winograd", conv, target, shape_of(conv, choice)),
        choice_(choice),
        patches_(conv, choice.down, choice.across),
        type_(vector_for(target, conv.scalar, outputs_[dim::channel])) {
    x_ = InputTransform::source_for(target, conv.scalar, conv.x, patches_.window(), patches_.whole(inputs_));
    y_ = InputTransform::source_for(target, conv.scalar, conv.y, pointwise_window(conv.y.extents),
                                    patches_.whole(outputs_));
  }

  const char* objection() const {
    if (const char* reason = patches_.objection()) return reason;
    if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return "the tile does not fit the registers";
    const double points = real(patches_.points()), channels = real(inputs_[dim::channel]),
                 filters = real(outputs_[dim::channel]);
    if (volume(patches_.reach(inputs_)) > most_box_elements * channels ||
        real(patches_.inputs(inputs_)) * points * (channels + filters) > most_box_elements)
      return "a box is too large";
    return objection_to_sums(patches_.count(inputs_), patches_.amplification(),
                             points * real(patches_.pieces()) * channels * filters);
  }

  void count(const Tally& tally) const {
    const int64_t channels = inputs_[dim::channel], vectors = ceil_divide(outputs_[dim::channel], type_.lanes);
    const double points = real(patches_.points()), patches = real(patches_.count(inputs_));
    const double sums_bytes = real(sums_elements()) * conv_.element_bytes();
    const double spectra_bytes = points *
                                 (real(patches_.inputs(inputs_) * channels) + patches * real(outputs_[dim::channel])) *
                                 conv_.element_bytes();
    const double all_bytes =
        sums_bytes + spectra_bytes +
        (volume(patches_.reach(inputs_)) + volume(patches_.whole(outputs_))) * conv_.element_bytes();
    const auto [each, finishing] = count_blocks(tally, sums_bytes);
    // Patches that hang over an edge cost as much as any.
    const Tally visit = each.times(real(patches_.count(conv_.y.extents)) * real(conv_.y.extents[dim::batch]) /
                                   real(conv_.pixels()) * volume(inputs_) / real(channels) / patches);
    InputTransform::count(visit, x_, patches_, &Algorithm::input, inputs_, footprint(), all_bytes);
    InputTransform::count(visit, y_, patches_.of_y(), &Algorithm::from_output, outputs_, footprint(), all_bytes);
    const Tally computing = visit.step("tiles"), point = computing.times(points * real(patches_.pieces()));
    point.times(patches * conv_.window[dim::depth].density())
        .contraction(channels, choice_.tile, vectors, choice_.vectors);
    point.add(Price::tile, patches / real(patches_.run(inputs_)) *
                               real(ceil_divide(channels, choice_.tile) * ceil_divide(vectors, choice_.vectors)));
    point.add(Price::gradient_winograd_sum, real(channels * vectors));
    computing.meanwhile().times(Price::gradient_winograd_sums).fetch(sums_bytes, all_bytes);
    computing.meanwhile().fetch(spectra_bytes, spectra_bytes + sums_bytes / 2);
    patches_.count_transform(finishing.times(real(channels * vectors * patches_.pieces())), &Algorithm::to_filter);
    finishing.meanwhile().fetch(2 * sums_bytes, all_bytes);
    count_copy(finishing.step("sink").times(real(vectors)), conv_.scalar, taps_layout(), taps_layout().extents,
               conv_.w);
  }

  std::function<void(const Visit&)> open(const Context& context, const Source::Read& read_x,
                                         const Source::Read& read_y) const override {
    const InputTransform x(context, x_, read_x, patches_, &Algorithm::input, inputs_),
        y(context, y_, read_y, patches_.of_y(), &Algorithm::from_output, outputs_);
    return [&, x, y](const Visit& visit) {
      x(visit.pixels.with(dim::channel, visit.x));
      y(visit.pixels.with(dim::channel, visit.y));
      multiply(context.builder, visit, x.spectrum, y.spectrum);
    };
  }
  std::function<void(const Block&)> open_finish(const Context& context) const override {
    const Tensor taps = task_buffer(context.builder, "taps", conv_.scalar, taps_layout());
    return [&, taps, half_way = patches_.half_way(context.builder, target_)](const Block& block) {
      finish(context, block, taps, half_way);
    };
  }
  int64_t sums_elements() const override { return patches_.points() * patches_.pieces() * slab(); }

 private:
  static Shape shape_of(const Convolution& conv, const Choice& choice) {
    const Extents box = Patches(conv, choice.down, choice.across).whole(box_extents(conv, 1, choice.box));
    return {1,
            std::min(choice.filters, conv.filters()),
            std::min(choice.channels, conv.channels()),
            {box[2], box[3], box[4]},
            choice.parts};
  }

  int64_t width() const { return choice_.vectors * type_.lanes; }
  /// The sums of one piece at one point.
  int64_t slab() const {
    return odd_lines(conv_.scalar, round_up(outputs_[dim::channel], width()) * inputs_[dim::channel]);
  }
  /// Sums lie in the order in which tiles visit them.
  Address panel_at(const Address& sums, const Index& point, const Index& piece, const Index& first_filter) const {
    return sums + (point * patches_.pieces() + piece) * slab() + first_filter * inputs_[dim::channel];
  }

  Layout taps_layout() const { return patches_.taps_layout(type_, inputs_[dim::channel]); }

  void multiply(Builder& builder, const Visit& visit, const Spectrum& x, const Spectrum& y) const {
    const int64_t count = patches_.count(visit.pixels.extents);
    tiles(builder, {0, patches_.points() * patches_.pieces()}, 1, [&](const Span& slab) {
      const Index point = builder.divide(slab.begin, patches_.pieces()),
                  piece = builder.modulo(slab.begin, patches_.pieces());
      tiles(builder, {0, visit.y.size}, width(), [&](const Span& filters) {
        const int64_t vectors = ceil_divide(filters.size, type_.lanes);
        even_tiles(builder, {0, visit.x.size}, choice_.tile, [&](const Span& tile) {
          const Address first = panel_at(visit.sums, point, piece, filters.begin) + tile.begin * width();
          const RegisterTile sums(builder, type_, tile.size, vectors);
          tiles(builder, {0, count}, patches_.run(visit.pixels.extents), [&](const Span& run) {
            const int64_t share = ceil_divide(tile.size * width(), count);
            patches_.if_read(builder, visit.pixels, run.begin, piece, [&](const Index& input) {
              reduce(builder, conv_.scalar, run.size, tile.size * vectors, {{first + run.begin * share, share, 1}},
                     [&](const Index& step) {
                       const std::vector<Value> loaded =
                           sums.load_vectors(y.at(point, run.begin + step, filters.begin));
                       for (int64_t i = 0; i < tile.size; ++i)
                         sums.add_products(i, x.at(point, input + step, tile.begin + i), loaded);
                     });
            });
          });
          const auto lanes_of = [&](int64_t row, int64_t vector) { return Lanes{{row, vector}}; };
          keep_sums({&builder, first, {.strides = {width(), type_.lanes}}}, sums.results(lanes_of), visit.earlier);
        });
      });
    });
  }

  void finish(const Context& context, const Block& block, const Tensor& taps, const Address& half_way) const {
    Builder& builder = context.builder;
    const Box& all = block.weights;
    tiles(builder, {0, block.y.size}, width(), [&](const Span& panel) {
      tiles(builder, {0, panel.size}, type_.lanes, [&](const Span& vector) {
        const Transform transform(builder, target_, type_, patches_.vertical().to_filter,
                                  patches_.horizontal().to_filter, half_way);
        builder.loop(patches_.pieces(), [&](const Index& piece) {
          const Point first = patches_.first_tap(builder, piece);
          builder.loop(block.x.size, [&](const Index& channel) {
            const auto source = [&](int row, const Index& column) {
              return builder.load(
                  type_, panel_at(block.sums, column + row * patches_.horizontal().points(), piece, panel.begin) +
                             channel * width() + vector.begin);
            };
            transform(source, [&](const Index& row, int column, Value value) {
              builder.store(value, taps.at(moved(moved(moved(first, dim::channel, channel), dim::height, row),
                                                 dim::width, column)));
            });
          });
        });
        const Box part = all.with(dim::batch, {all.origin[dim::batch] + panel.begin + vector.begin, vector.size});
        context.result.finish(target_, conv_.scalar, taps.placed_at(part.origin), part);
      });
    });
  }

  Choice choice_;
  Patches patches_;
  Type type_;
};

}  // namespace

constinit const Variant winograd = Variant::of<Winograd>("winograd");

}  // namespace cj::conv::gradient
