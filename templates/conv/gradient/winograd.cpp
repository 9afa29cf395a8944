// Winograd's method, transposed: transform patches of x and y, sum their outer products at each point,
// and transform the sums back to taps.
#include <numeric>

#include "templates/blocks/contraction.h"
#include "templates/blocks/copy.h"
#include "templates/conv/gradient/reduction.h"
#include "templates/conv/winograd/spectrum.h"

namespace cj::conv::gradient {
namespace {

class Winograd {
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
    const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes,
                  line = cache_line_bytes / conv.element_bytes();
    const auto [tile, vectors] = best_tile(target, conv.channels(), ceil_divide(conv.filters(), lanes));
    std::vector<Choice> choices;
    for (const Patches& patch : Patches::sizes(conv)) {
      for (const auto& [filter_lines, channel_lines] : {std::pair{4, 4}, {8, 8}, {16, 8}}) {
        const int64_t filters = std::min(
            balanced_size(conv.filters(), filter_lines * line, std::lcm(vectors * lanes, line)), conv.filters());
        const int64_t channels = std::min(balanced_size(conv.channels(), channel_lines * line, line), conv.channels());
        for (const int64_t parts : Reduction::part_counts(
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
      : conv_(conv),
        target_(target),
        choice_(choice),
        patches_{&conv, choice.down, choice.across},
        y_reader_(reading_y(conv)),
        inputs_(patches_.whole(box_extents(conv, std::min(choice.channels, conv.channels()), choice.box))),
        outputs_(patches_.whole(box_extents(conv, std::min(choice.filters, conv.filters()), choice.box))),
        type_(vector_for(target, conv.scalar, outputs_[dim::channel])),
        reduction_(
            conv, target,
            {1, outputs_[dim::channel], inputs_[dim::channel], {inputs_[2], inputs_[3], inputs_[4]}, choice.parts}) {}

  Estimate estimate() const {
    if (const char* reason = patches_.objection()) return decline(reason);
    if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return decline("the tile does not fit the registers");
    const double points = real(patches_.points()), channels = real(inputs_[dim::channel]),
                 filters = real(outputs_[dim::channel]);
    if (real(patches_.count(inputs_)) * points * (channels + filters) > most_box_elements)
      return decline("a box is too large");
    for (const char* reason :
         {reduction_.objection(patches_.count(inputs_), patches_.amplification(), points * channels * filters),
          InputTransform::objection(conv_, target_, inputs_),
          InputTransform::objection(y_reader_, target_, outputs_)}) {
      if (reason) return decline(reason);
    }
    return {cycles()};
  }

  void build(const Site& site) const {
    const Site y_site = reading_y(site, y_reader_);
    const auto adder = [&]() -> Reduction::Adder {
      const InputTransform x(site, patches_, &Algorithm::input, inputs_),
          y(y_site, patches_, &Algorithm::from_output, outputs_);
      return [&, x, y](const Visit& visit) {
        x(visit.pixels.with(dim::channel, visit.block.of_x(conv_)));
        y(visit.pixels.with(dim::channel, visit.block.of_y(conv_)));
        multiply(site.builder, visit, x.spectrum, y.spectrum);
      };
    };
    const auto finisher = [&]() -> Reduction::Finisher {
      const Tensor taps{&site.builder, site.builder.task_scratch("taps", conv_.scalar, taps_layout().span()),
                        taps_layout()};
      return [&, taps, half_way = patches_.half_way(site.builder, target_)](const Block& block, const Address& sums) {
        finish(site, block, sums, taps, half_way);
      };
    };
    reduction_.write(site, "winograd", patches_.points() * slab(), adder, finisher);
  }

 private:
  int64_t width() const { return choice_.vectors * type_.lanes; }
  /// The sums at one point, in an odd number of lines.
  int64_t slab() const {
    const int64_t line = cache_line_bytes / conv_.element_bytes();
    return (ceil_divide(round_up(outputs_[dim::channel], width()) * inputs_[dim::channel], line) | 1) * line;
  }
  /// Sums lie in the order in which tiles visit them.
  Address panel_at(const Address& sums, const Index& point, const Index& first_filter) const {
    return sums + point * slab() + first_filter * inputs_[dim::channel];
  }

  /// One vector of a block's filters.
  Layout taps_layout() const {
    return dense_layout(
        {type_.lanes, inputs_[dim::channel], 1, conv_.w.extents[dim::height], conv_.w.extents[dim::width]},
        {1, 2, 3, 4, 0});
  }

  void multiply(Builder& builder, const Visit& visit, const Spectrum& x, const Spectrum& y) const {
    builder.loop(patches_.points(), [&](const Index& point) {
      tiles(builder, {0, visit.block.filters.size}, width(), [&](const Span& filters) {
        const int64_t vectors = ceil_divide(filters.size, type_.lanes);
        even_tiles(builder, {0, visit.block.channels.size}, choice_.tile, [&](const Span& tile) {
          const Address first = panel_at(visit.sums, point, filters.begin) + tile.begin * width();
          const RegisterTile sums(builder, type_, tile.size, vectors);
          const int64_t count = patches_.count(visit.pixels.extents);
          const Lookahead own{first, ceil_divide(tile.size * width(), count), 1};
          reduce(builder, conv_.scalar, count, tile.size * vectors, {own}, [&](const Index& patch) {
            const std::vector<Value> loaded = sums.load_vectors(y.at(point, patch, filters.begin));
            for (int64_t i = 0; i < tile.size; ++i) sums.add_products(i, x.at(point, patch, tile.begin + i), loaded);
          });
          std::vector<std::pair<Value, Address>> terms;
          terms.reserve(tile.size * vectors);
          for (int64_t i = 0; i < tile.size * vectors; ++i) {
            terms.emplace_back(sums.sum(i / vectors, i % vectors),
                               first + i / vectors * width() + i % vectors * type_.lanes);
          }
          visit.add(terms);
        });
      });
    });
  }

  void finish(const Site& site, const Block& block, const Address& sums, const Tensor& taps,
              const Address& half_way) const {
    Builder& builder = site.builder;
    const Box all = block.of_w(conv_);
    tiles(builder, {0, block.filters.size}, width(), [&](const Span& panel) {
      tiles(builder, {0, panel.size}, type_.lanes, [&](const Span& vector) {
        const Transform transform(builder, target_, type_, patches_.vertical().to_filter,
                                  patches_.horizontal().to_filter, half_way);
        builder.loop(block.channels.size, [&](const Index& channel) {
          const auto source = [&](int row, const Index& column) {
            return builder.load(type_, panel_at(sums, column + row * patches_.horizontal().points(), panel.begin) +
                                           channel * width() + vector.begin);
          };
          transform(source, [&](const Index& row, int column, Value value) {
            builder.store(value, taps.at({0, channel, 0, row, column}));
          });
        });
        const Box part = all.with(dim::batch, {all.origin[dim::batch] + panel.begin + vector.begin, vector.size});
        copy_box(target_, conv_.scalar, taps.placed_at(part.origin), part, site.w, conv_.accumulate);
      });
    });
  }

  double cycles() const {
    const int bytes = conv_.element_bytes();
    const int64_t channels = inputs_[dim::channel], vectors = ceil_divide(outputs_[dim::channel], type_.lanes);
    const double points = real(patches_.points()), count = real(patches_.count(inputs_));
    const double sums_bytes = points * real(slab()) * bytes;
    const double x_bytes = points * count * real(channels) * bytes,
                 y_bytes = points * count * real(outputs_[dim::channel]) * bytes;
    const double all_bytes = sums_bytes + x_bytes + y_bytes + Stager::bytes(conv_, inputs_) + volume(outputs_) * bytes;
    const double going_in = InputTransform::cycles(conv_, target_, patches_, &Algorithm::input, inputs_,
                                                   reduction_.footprint(), all_bytes) +
                            InputTransform::cycles(y_reader_, target_, patches_, &Algorithm::from_output, outputs_,
                                                   reduction_.footprint(), all_bytes);
    const double tiles = real(ceil_divide(channels, choice_.tile) * ceil_divide(vectors, choice_.vectors));
    const double multiplying = points * (count * contraction_cycles(channels, choice_.tile, vectors, choice_.vectors) +
                                         tiles * tile_cycles + 0.73 * real(channels * vectors));
    const double fetching = fetch_cycles(target_, 1.3 * sums_bytes, all_bytes) +
                            fetch_cycles(target_, x_bytes + y_bytes, x_bytes + y_bytes + sums_bytes / 2);
    const double finishing =
        overlapped(real(channels * vectors) * patches_.cycles(&Algorithm::to_filter),
                   fetch_cycles(target_, 2.0 * sums_bytes, all_bytes)) +
        real(vectors) * copy_cycles(target_, conv_.scalar, taps_layout(), taps_layout().extents, conv_.w);
    // Patches that hang over an edge cost as much as any.
    const double overhang = volume(patches_.whole(conv_.y.extents)) / volume(conv_.y.extents) *
                            volume(box_extents(conv_, channels, {inputs_[2], inputs_[3], inputs_[4]})) /
                            volume(inputs_);
    return reduction_.cycles(overhang * (going_in + overlapped(multiplying, fetching)), finishing, sums_bytes);
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Patches patches_;
  Convolution y_reader_;
  Extents inputs_, outputs_;  // of the largest box, in whole patches, with a block's channels and filters
  Type type_;
  Reduction reduction_;
};

}  // namespace

constinit const Variant winograd = Variant::of<Winograd>("winograd");

}  // namespace cj::conv::gradient
