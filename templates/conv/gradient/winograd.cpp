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
      for (const auto& [filter_lines, channel_lines] : {std::pair{4, 4}, {8, 8}, {16, 8}}) {
        const int64_t filters = std::min(
            balanced_size(conv.filters(), filter_lines * line, std::lcm(vectors * lanes, line)), conv.filters());
        const int64_t channels = std::min(balanced_size(conv.channels(), channel_lines * line, line), conv.channels());
        for (const int64_t parts : part_counts(
                 target, conv.groups * ceil_divide(conv.filters(), filters) * ceil_divide(conv.channels(), channels))) {
          for (const Pixels& box :
               pixel_boxes(conv, {1, patch.down, 16 * patch.across}, 2, 128 * patch.down * patch.across, parts)) {
            choices.push_back({patch.down, patch.across, tile, vectors, filters, channels, box, parts});
          }
        }
      }
    }
    return choices;
  }

  Winograd(const Convolution& conv, const Target& target, const Choice& choice)
      : Leaf("winograd", conv, target, shape_of(conv, choice)),
        choice_(choice),
        patches_{&conv, choice.down, choice.across},
        type_(vector_for(target, conv.scalar, outputs_[dim::channel])) {
    inputs_ = patches_.whole(inputs_);
    outputs_ = patches_.whole(outputs_);
    x_ = InputTransform::source_for(target, conv.scalar, conv.x, conv.window, inputs_);
    y_ = InputTransform::source_for(target, conv.scalar, conv.y, pointwise_window(conv.y.extents), outputs_);
  }

  const char* objection() const {
    if (const char* reason = patches_.objection()) return reason;
    if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return "the tile does not fit the registers";
    const double points = real(patches_.points()), channels = real(inputs_[dim::channel]),
                 filters = real(outputs_[dim::channel]);
    if (real(patches_.count(inputs_)) * points * (channels + filters) > most_box_elements) return "a box is too large";
    return objection_to_sums(patches_.count(inputs_), patches_.amplification(), points * channels * filters);
  }

  void count(const Tally& tally) const {
    const int64_t channels = inputs_[dim::channel], vectors = ceil_divide(outputs_[dim::channel], type_.lanes);
    const double points = real(patches_.points()), patches = real(patches_.count(inputs_));
    const double sums_bytes = real(sums_elements()) * conv_.element_bytes();
    const double spectra_bytes = points * patches * real(channels + outputs_[dim::channel]) * conv_.element_bytes();
    const double all_bytes =
        sums_bytes + spectra_bytes + (volume(conv_.reach(inputs_)) + volume(outputs_)) * conv_.element_bytes();
    const auto [each, finishing] = count_blocks(tally, sums_bytes);
    // Patches that hang over an edge cost as much as any.
    const Tally visit =
        each.times(volume(patches_.whole(conv_.y.extents)) / volume(conv_.y.extents) *
                   volume(box_extents(conv_, channels, {inputs_[2], inputs_[3], inputs_[4]})) / volume(inputs_));
    InputTransform::count(visit, x_, patches_, &Algorithm::input, inputs_, footprint(), all_bytes);
    InputTransform::count(visit, y_, patches_, &Algorithm::from_output, outputs_, footprint(), all_bytes);
    const Tally computing = visit.step("tiles"), point = computing.times(points);
    point.times(patches).contraction(channels, choice_.tile, vectors, choice_.vectors);
    point.add(Price::tile, real(ceil_divide(channels, choice_.tile) * ceil_divide(vectors, choice_.vectors)));
    point.add(Price::gradient_winograd_sum, real(channels * vectors));
    computing.meanwhile().times(Price::gradient_winograd_sums).fetch(sums_bytes, all_bytes);
    computing.meanwhile().fetch(spectra_bytes, spectra_bytes + sums_bytes / 2);
    patches_.count_transform(finishing.times(real(channels * vectors)), &Algorithm::to_filter);
    finishing.meanwhile().fetch(2 * sums_bytes, all_bytes);
    count_copy(finishing.step("sink").times(real(vectors)), conv_.scalar, taps_layout(), taps_layout().extents,
               conv_.w);
  }

  std::function<void(const Visit&)> open(const Context& context, const Source::Read& read_x,
                                         const Source::Read& read_y) const override {
    const InputTransform x(context, x_, read_x, patches_, &Algorithm::input, inputs_),
        y(context, y_, read_y, patches_, &Algorithm::from_output, outputs_);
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
  int64_t sums_elements() const override { return patches_.points() * slab(); }

 private:
  static Shape shape_of(const Convolution& conv, const Choice& choice) {
    const Extents box = Patches{&conv, choice.down, choice.across}.whole(box_extents(conv, 1, choice.box));
    return {1,
            std::min(choice.filters, conv.filters()),
            std::min(choice.channels, conv.channels()),
            {box[2], box[3], box[4]},
            choice.parts};
  }

  int64_t width() const { return choice_.vectors * type_.lanes; }
  /// The sums at one point.
  int64_t slab() const {
    return odd_lines(conv_.scalar, round_up(outputs_[dim::channel], width()) * inputs_[dim::channel]);
  }
  /// Sums lie in the order in which tiles visit them.
  Address panel_at(const Address& sums, const Index& point, const Index& first_filter) const {
    return sums + point * slab() + first_filter * inputs_[dim::channel];
  }

  Layout taps_layout() const { return patches_.taps_layout(type_, inputs_[dim::channel]); }

  void multiply(Builder& builder, const Visit& visit, const Spectrum& x, const Spectrum& y) const {
    builder.loop(patches_.points(), [&](const Index& point) {
      tiles(builder, {0, visit.y.size}, width(), [&](const Span& filters) {
        const int64_t vectors = ceil_divide(filters.size, type_.lanes);
        even_tiles(builder, {0, visit.x.size}, choice_.tile, [&](const Span& tile) {
          const Address first = panel_at(visit.sums, point, filters.begin) + tile.begin * width();
          const RegisterTile sums(builder, type_, tile.size, vectors);
          const int64_t count = patches_.count(visit.pixels.extents);
          const Lookahead own{first, ceil_divide(tile.size * width(), count), 1};
          reduce(builder, conv_.scalar, count, tile.size * vectors, {own}, [&](const Index& patch) {
            const std::vector<Value> loaded = sums.load_vectors(y.at(point, patch, filters.begin));
            for (int64_t i = 0; i < tile.size; ++i) sums.add_products(i, x.at(point, patch, tile.begin + i), loaded);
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
        builder.loop(block.x.size, [&](const Index& channel) {
          const auto source = [&](int row, const Index& column) {
            return builder.load(type_,
                                panel_at(block.sums, column + row * patches_.horizontal().points(), panel.begin) +
                                    channel * width() + vector.begin);
          };
          transform(source, [&](const Index& row, int column, Value value) {
            builder.store(value, taps.at({0, channel, 0, row, column}));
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
