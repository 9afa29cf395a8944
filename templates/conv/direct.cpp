// Vectors of filters times broadcast pixels, for a tile of neighbouring columns.
#include "templates/contraction.h"
#include "templates/conv/boxes.h"
#include "templates/conv/output.h"
#include "templates/conv/panels.h"
#include "templates/conv/stager.h"
#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

class Direct {
 public:
  static constexpr std::array knobs{Knob{"tile", 1, 32}, Knob{"vectors", 1, 8}, Knob{"chunk"}, Knob{"panels", 1, 1 << 30},
                                    Knob{"depth"},       Knob{"rows"},          Knob{"columns"}, Knob{"staged", 0, 1}};
  struct Choice {
    int64_t tile, vectors;  // columns and vectors of filters in a register tile
    int64_t chunk;          // channels in one pass over a box
    int64_t panels;         // in a box
    Pixels box;
    int64_t staged;
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes;
    const int64_t all_vectors = ceil_divide(conv.filters(), lanes);
    const int64_t width = conv.y.extents[dim::width];
    const bool is_native = conv.x.block == 1 && conv.x.is_contiguous(dim::channel);
    std::vector<Choice> choices;
    for (int64_t vectors = std::min<int64_t>(all_vectors, 2); vectors <= std::min<int64_t>(all_vectors, target.vector_registers / 8 + 1); ++vectors) {
      if (balanced_size(all_vectors, vectors) != vectors) continue;
      const int64_t tile = balanced_size(width, std::min<int64_t>(max_tile_rows(target, vectors), 14));
      const int64_t all_panels = ceil_divide(all_vectors, vectors);
      const int64_t channel_bytes = conv.taps() * vectors * lanes * conv.element_bytes();  // in a panel
      for (const int64_t panels : panel_counts(target, all_panels, channel_bytes * conv.channels())) {
        const int64_t sharing = ceil_divide(all_panels, panels) * conv.groups % target.threads == 0 ? 1 : target.threads;
        for (const Pixels& box : pixel_boxes(conv, {1, 1, tile}, 4, 1024, sharing)) {
          for (const int64_t chunk : chunk_sizes(conv, target, channel_bytes, box != Pixels{1, 1, tile})) {
            choices.push_back({tile, vectors, chunk, panels, box, 0});
            if (!is_native || conv.density() < 1) choices.push_back({tile, vectors, chunk, panels, box, 1});
          }
        }
      }
    }
    return choices;
  }

  Direct(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.filters())),
        shape_{conv.groups, conv.filters(), choice.vectors * type_.lanes, std::min(choice.chunk, conv.channels())},
        chunks_(ceil_divide(conv.channels(), shape_.chunk)),
        filters_(std::min(choice.panels * shape_.width, conv.filters())),
        grid_(box_grid(conv, target, 1, filters_, choice.box)),
        inputs_(box_extents(conv, conv.channels(), choice.box)),
        outputs_(box_extents(conv, std::min(shape_.width, filters_), choice.box)) {}

  Estimate estimate() const {
    if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return decline("the tile does not fit the registers");
    if (std::max(shape_.chunk * conv_.taps(), chunks_) > conv_.longest_sum()) return decline("a sum is too long to be accurate");
    if (!choice_.staged && conv_.x.block > 1) return decline("a blocked input has to be staged");
    if (const char* objection = choice_.staged ? Stager::objection(conv_, inputs_) : nullptr) return decline(objection);
    const double boxes = real(conv_.groups * conv_.pixels()) * real(outputs_[dim::channel]) / volume(outputs_);  // for a block of filters
    return {boxes * grid_.largest_share() * box_cycles() + Panels::cycles(conv_, target_, shape_)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Panels panels(site, shape_);
    builder.stage("direct", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Output output(site, type_, dim::channel, outputs_, chunks_);
      const auto stager = choice_.staged ? std::make_optional<Stager>(site, dim::channel, inputs_) : std::nullopt;
      for_each_box(builder, grid_, task, [&](const Span& group, const Box& box) {
        const Index first_channel = group.begin * conv_.channels();
        const Tensor x = stager ? stager->stage(box.with(dim::channel, {first_channel, conv_.channels()})) : site.x;
        tiles(builder, box[dim::channel], shape_.width, [&](const Span& filters) {
          const Box panel_box = box.with(dim::channel, {group.begin * conv_.filters() + filters.begin, filters.size});
          tiles(builder, {0, conv_.channels()}, shape_.chunk, [&](const Span& channels) {
            sweep({x.placed_at({0, Index() - first_channel}), panels.part(group.begin, filters.begin, channels.begin), channels, panel_box, output});
          });
          output.flush(panel_box);
        });
      });
    });
  }

 private:
  /// One chunk of one panel, over one box.
  struct Pass {
    Tensor x, w;
    Span channels;
    Box box;
    const Output& output;
  };

  static std::vector<int64_t> panel_counts(const Target& target, int64_t all, int64_t panel_bytes) {
    const int64_t in_cache = std::max<int64_t>(target.l2_bytes / 3 / panel_bytes, 1);
    const int64_t shared = ceil_divide(all, target.threads);
    std::vector counts{all, shared, balanced_size(shared, in_cache)};
    counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
    return counts;
  }

  static std::vector<int64_t> chunk_sizes(const Convolution& conv, const Target& target, int64_t channel_bytes, bool is_reused) {
    const int64_t line = cache_line_bytes / conv.element_bytes();
    const auto chunk_of = [&](int64_t bytes) {
      const int64_t channels = std::clamp<int64_t>(bytes / channel_bytes, 1, conv.channels());
      return std::min(balanced_size(conv.channels(), channels, channels < line ? 1 : line), conv.channels());
    };
    std::vector sizes{chunk_of(target.l2_bytes / 4)};
    const int64_t small = chunk_of(target.l1_bytes / 2);
    if (is_reused && small >= line && small < sizes[0]) sizes.push_back(small);
    return sizes;
  }

  /// For one box of pixels and all of a group's filters.
  double box_cycles() const {
    const int bytes = conv_.element_bytes();
    const double runs = real(inputs_[dim::depth] * inputs_[dim::height]);
    const double tiles = runs * real(ceil_divide(inputs_[dim::width], choice_.tile));
    const double columns = runs * real(inputs_[dim::width]) / tiles;
    const double panels = real(ceil_divide(conv_.filters(), shape_.width));
    const double blocks = real(ceil_divide(conv_.filters(), filters_));
    const double vectors = real(ceil_divide(conv_.filters(), type_.lanes));
    const double steps = real(conv_.channels() * conv_.taps()) * (choice_.staged ? 1 : conv_.density());
    const double last_vectors = vectors - (panels - 1) * real(choice_.vectors);
    const double step = (panels - 1) * step_cycles(columns, real(choice_.vectors)) + step_cycles(columns, last_vectors);
    const bool has_guards = !choice_.staged && conv_.window[dim::width].is_padded() && inputs_[dim::width] < conv_.y.extents[dim::width];
    const double guarded_tiles = has_guards ? std::min(2 * runs, tiles) : 0;
    const double overhead = panels * (12 + 2 * real(conv_.taps())) + columns * vectors * (chunks_ > 1 ? 1.25 : 0.25);
    const double computing = (tiles + 0.5 * guarded_tiles) * steps * step + tiles * real(chunks_) * overhead;

    const double all_bytes = conv_.bytes() / real(grid_.tasks());
    const double w_bytes = real(conv_.channels() * conv_.taps()) * vectors * type_.lanes * bytes;
    const double part_bytes = real(shape_.chunk * conv_.taps() * shape_.width) * bytes;
    const double x_bytes = Stager::bytes(conv_, inputs_);
    const double y_bytes = volume(outputs_) * bytes;
    const double box_bytes = w_bytes / blocks + x_bytes + y_bytes * panels / blocks;
    const double boxes = real(conv_.pixels()) * real(conv_.channels()) / volume(inputs_) * std::min(1.0, blocks * real(conv_.groups) / real(grid_.tasks()));
    const Extents tile = conv_.reach({1, shape_.chunk, 1, 1, std::min(choice_.tile, inputs_[dim::width])});
    const double tile_bytes = choice_.staged ? volume(tile) * bytes : touched_bytes(conv_.x, tile, bytes);
    const double crowding = choice_.staged ? 1 : tile_crowding(tile);
    const double panel_bytes = w_bytes / panels + x_bytes + y_bytes;
    double fetching = fetch_cycles(target_, w_bytes / std::max(boxes, 1.0), all_bytes) + fetch_cycles(target_, w_bytes, box_bytes) +
                      fetch_cycles(target_, w_bytes * (tiles - 1), part_bytes + 2 * tile_bytes) +
                      fetch_cycles(target_, x_bytes * (panels - blocks), panel_bytes) +
                      fetch_cycles(target_, tile_bytes * tiles * real(chunks_) * panels * crowding, part_bytes + tile_bytes * crowding * crowding) +
                      fetch_cycles(target_, 2 * y_bytes * panels * real(chunks_ - 1), part_bytes + x_bytes / real(chunks_) + y_bytes);

    double reading = blocks * fetch_box_cycles(conv_, target_, conv_.x, conv_.reach(inputs_), all_bytes);
    Extents written = outputs_;
    if (y_bytes * panels < real(target_.l1_bytes)) written[dim::channel] = filters_;
    const double share = real(conv_.filters()) / real(written[dim::channel]);
    double writing = share * fetch_box_cycles(conv_, target_, conv_.y, written, all_bytes) * (conv_.residual ? 2 : 1);
    // What goes through scratch is moved while nothing is computed.
    if (!choice_.staged) fetching += std::exchange(reading, 0);
    if (!Output::is_buffered(conv_, dim::channel)) fetching += std::exchange(writing, 0);
    const double staging = choice_.staged ? blocks * (Stager::cycles(conv_, target_, dim::channel, inputs_) + fetch_cycles(target_, 2 * x_bytes, box_bytes)) : 0;
    const double finishing = real(conv_.filters()) / real(outputs_[dim::channel]) * Output::cycles(conv_, target_, type_, dim::channel, outputs_);
    return overlapped(computing, fetching) + overlapped(staging, reading) + overlapped(finishing, writing) + 20 * blocks;
  }

  /// More than 1 if the lines of x that a tile reads compete for a few sets of the nearest cache.
  double tile_crowding(const Extents& tile) const {
    const int bytes = conv_.element_bytes();
    if (!conv_.x.is_contiguous(dim::channel)) return 1 / std::sqrt(usable_sets(target_, conv_.x.strides[dim::channel] * bytes));
    const double sets = usable_sets(target_, conv_.x.strides[dim::width] * conv_.window[dim::width].stride * bytes);
    const double lines = sets * real(target_.l1_bytes / cache_line_bytes);
    return real(std::min(choice_.tile, tile[dim::width])) > 0.75 * lines ? 8 : 1;
  }

  void sweep(const Pass& pass) const {
    Builder& builder = *pass.x.builder;
    const Box& box = pass.box;
    tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
      tiles(builder, box[dim::height], 1, [&](const Span& row) {
        const auto tile = [&](const Span& columns) { compute_tile(pass, Box(box[dim::batch], box[dim::channel], plane, row, columns)); };
        even_tiles(builder, box[dim::width], choice_.tile, tile, true);
      });
    });
  }

  void compute_tile(const Pass& pass, const Box& tile) const {
    Builder& builder = *pass.x.builder;
    const int64_t columns = tile.extents[dim::width];
    const int64_t filters = tile.extents[dim::channel];
    const int64_t vectors = ceil_divide(filters, type_.lanes);
    for (int64_t i = 0; i < columns; ++i) pass.output.prefetch({moved(tile.origin, dim::width, i), dim::channel, filters});
    const RegisterTile sums(builder, type_, columns, vectors);
    const Axis& across = conv_.window[dim::width];
    const auto if_inside = [&](int d, const Index& position, const Builder::Body& body) {
      builder.guard(position, choice_.staged ? ir::Range{} : conv_.window[d].inside(), body);
    };
    const auto for_each_tap = [&](int d, const std::function<void(const Index&, const Index&)>& body) {
      builder.loop(conv_.window[d].kernel, [&](const Index& tap) {
        const Index position = conv_.window[d].position(tile.origin[d], tap);
        if_inside(d, position, [&] { body(tap, position); });
      });
    };
    for_each_tap(dim::depth, [&](const Index& kd, const Index& plane) {
      for_each_tap(dim::height, [&](const Index& kh, const Index& row) {
        builder.loop(across.kernel, [&](const Index& kw) {
          const Index tap = (kd * conv_.window[dim::height].kernel + kh) * across.kernel + kw;
          reduce(builder, conv_.scalar, pass.channels.size, columns * vectors, lookaheads(pass, tile, tap), [&](const Index& step) {
            const Index channel = pass.channels.begin + step;
            const std::vector<Value> weights = sums.load_vectors(pass.w.at({0, channel, kd, kh, kw}));
            for (int64_t i = 0; i < columns; ++i) {
              const Index column = across.position(tile.origin[dim::width] + i, kw);
              if_inside(dim::width, column, [&] { sums.add_products(i, pass.x.at({tile.origin[dim::batch], channel, plane, row, column}), weights); });
            }
          });
        }, true);
      });
    });

    std::vector<Sum> results;
    for (int64_t i = 0; i < columns; ++i) {
      for (int64_t v = 0; v < vectors; ++v) {
        const Point first = moved(moved(tile.origin, dim::width, i), dim::channel, v * type_.lanes);
        results.push_back({sums.sum(i, v), {first, dim::channel, std::min<int64_t>(type_.lanes, filters - v * type_.lanes)}});
      }
    }
    pass.output.put(pass.box, results, builder.divide(pass.channels.begin, shape_.chunk));
  }

  /// Each tile of a box fetches its share of the filter's next part.
  std::vector<Lookahead> lookaheads(const Pass& pass, const Box& tile, const Index& tap) const {
    if (conv_.bytes() < 0.75 * real(target_.l2_bytes) || real(filters_) * volume(conv_.reach({1, conv_.channels(), 1, 1, 1})) * conv_.element_bytes() < real(target_.l2_bytes) / 8) return {};
    Index pixel;
    int64_t pixels = 1;
    for (int d = first_axis; d < rank; ++d) {
      pixel = pixel * pass.box.extents[d] + tile.origin[d] - pass.box.origin[d];
      pixels *= pass.box.extents[d];
    }
    const int64_t part = pass.w.layout.span();
    const int64_t per_step = ceil_divide(shape_.width * tile.extents[dim::width], pixels);
    const Address next = pass.w.at({0, pass.channels.begin}) + part;
    return {{next + pixel * (part / pixels) + tap * (shape_.chunk * per_step), per_step}};
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type type_;
  Panels::Shape shape_;
  int64_t chunks_;
  int64_t filters_;  // in a box
  Grid grid_;
  Extents inputs_, outputs_;  // of the largest box: with all channels, and with one panel's filters
};

}  // namespace

constinit const Variant direct = variant_of<Direct>("direct");

}  // namespace cj::conv
