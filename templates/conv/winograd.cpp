// Winograd's method: transform tiles of x and the filter, multiply matrices at each point, transform back.
#include <cmath>

#include "templates/contraction.h"
#include "templates/conv/boxes.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"
#include "templates/conv/toom_cook.h"
#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

class Winograd {
 public:
  static constexpr std::array knobs{Knob{"down", 1, 7},         Knob{"across", 1, 7}, Knob{"tile", 1, 30}, Knob{"vectors", 1, 8},
                                    Knob{"panels", 1, 1 << 30}, Knob{"depth"},        Knob{"rows"},        Knob{"columns"}};
  struct Choice {
    int64_t down, across;   // outputs of one transform, which make a patch
    int64_t tile, vectors;  // patches and vectors of filters in a register tile
    int64_t panels;         // whose products are transformed back together
    Pixels box;
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    if (objection(conv) || conv.channels() < 8 || conv.filters() < 8) return {};
    const int64_t lanes = vector_for(target, conv.scalar, conv.filters()).lanes;
    const int64_t all_vectors = ceil_divide(conv.filters(), lanes);
    std::vector<Choice> choices;
    for (const auto& [down, across] : patch_sizes(conv)) {
      const int64_t sharing = conv.groups % target.threads == 0 ? 1 : target.threads;
      std::vector<Pixels> boxes = pixel_boxes(conv, {1, down, 7 * across}, 2, 128 * down * across, sharing);
      if (sharing > 1) boxes.push_back(pixel_boxes(conv, {1, down, across}, 128, 128 * down * across, 1).back());
      for (const Pixels& box : boxes) {
        const int64_t patches = box.depth * ceil_divide(box.rows, down) * ceil_divide(box.columns, across);
        const auto [tile, vectors] = best_tile(target, patches, all_vectors);
        const int64_t all_panels = ceil_divide(all_vectors, vectors);
        for (const int64_t panels : growing_sizes(1, 2, all_panels)) {
          if (panels == 1 || 2 * panels >= all_panels) choices.push_back({down, across, tile, vectors, panels, box});
        }
      }
    }
    return choices;
  }

  Winograd(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        in_type_(vector_for(target, conv.scalar, conv.channels())),
        out_type_(vector_for(target, conv.scalar, conv.filters())),
        width_(choice.vectors * out_type_.lanes),
        block_(width_ * std::min(choice.panels, ceil_divide(conv.filters(), width_))),
        box_(in_whole_patches(box_extents(conv, 1, choice.box))),
        patches_(box_[dim::depth] * box_[dim::height] * box_[dim::width] / (choice.down * choice.across)),
        grid_(box_grid(conv, target, 1, filters_per_task(), {box_[dim::depth], box_[dim::height], box_[dim::width]})) {}

  Estimate estimate() const {
    if (const char* reason = objection(conv_)) return decline(reason);
    if (!has_points(conv_.window[dim::height], choice_.down) || !has_points(conv_.window[dim::width], choice_.across)) {
      return decline("the patch needs too many points");
    }
    if (choice_.tile > max_tile_rows(target_, choice_.vectors)) return decline("the tile does not fit the registers");
    if (real(patches_ * points()) * real(conv_.channels() + block_) > 0x1p26) return decline("a box is too large");
    if (!is_accurate()) return decline("its rounding errors come too near the bound");
    if (const char* reason = is_staged() ? Stager::objection(conv_, with_channels(in_type_.lanes)) : nullptr) return decline(reason);
    const Extents all = in_whole_patches(conv_.y.extents);
    const double boxes = volume(all) / volume(box_) / real(std::min(filters_per_task(), conv_.filters()));
    const double short_boxes = std::max(1.0, real(grid_.boxes()) / boxes);  // read as much of the filter as any
    return {boxes * grid_.largest_share() * box_cycles(short_boxes) + filter_cycles()};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Address filter = site.filter_memory(checked_multiply(conv_.groups * blocks(), block_elements()));
    transform_filter(site, filter);
    builder.stage("winograd", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Memory memory{filter, builder.task_scratch("inputs", conv_.scalar, points() * slab(conv_.channels())),
                          builder.task_scratch("products", conv_.scalar, points() * slab(block_)), half_way_memory(builder)};
      const auto stager = is_staged() ? std::make_optional<Stager>(site, dim::channel, with_channels(in_type_.lanes)) : std::nullopt;
      const Output output(site, out_type_, dim::channel, with_channels(out_type_.lanes));
      for_each_box(builder, grid_, task, [&](const Span& group, const Box& box) {
        transform_inputs(site, stager, memory, box.with(dim::channel, {group.begin * conv_.channels(), conv_.channels()}));
        tiles(builder, box[dim::channel], block_, [&](const Span& filters) {
          multiply(builder, memory, group.begin * blocks() + builder.divide(filters.begin, block_), box.with(dim::channel, filters));
          transform_products(builder, output, memory, box.with(dim::channel, {group.begin * conv_.filters() + filters.begin, filters.size}));
        });
      });
    });
  }

 private:
  struct Memory {
    Address filter;            // by group, block, point, panel, channel and filter
    Address inputs, products;  // by point, patch, and channel or filter
    Address half_way;          // between the two passes of a transform
  };

  static const char* objection(const Convolution& conv) {
    if (conv.math == Math::strict) return "math=strict admits only plain products";
    if (!conv.window[dim::depth].is_pointwise()) return "the window slides along three axes";
    for (const int d : {dim::height, dim::width}) {
      const Axis& axis = conv.window[d];
      if (axis.dilation > 1 || axis.stride > std::min<int64_t>(axis.kernel, 2)) return "the window skips inputs";
      // Errors are relative to the largest terms of a patch, so outputs with few terms would drown.
      const int64_t padding = std::max(axis.pad, axis.reach(axis.output) - axis.input - axis.pad);
      if (padding >= axis.kernel || axis.input < axis.kernel) return "too much of the window lies in the padding";
    }
    return conv.taps() == 1 ? "there is only one tap" : nullptr;
  }

  static bool has_points(const Axis& axis, int64_t outputs) { return points_per_phase(outputs, axis.kernel, axis.stride) <= max_points_per_phase; }

  static std::vector<std::pair<int64_t, int64_t>> patch_sizes(const Convolution& conv) {
    const auto size = [&](int d, int64_t wanted) {
      const Axis& axis = conv.window[d];
      const int64_t most = max_points_per_phase + 1 - ceil_divide(axis.kernel, axis.stride);
      return axis.kernel == 1 || most < 2 ? 1 : balanced_size(axis.output, std::min(wanted, most));
    };
    std::vector<std::pair<int64_t, int64_t>> sizes;
    for (const auto& [down, across] : {std::pair{1, 4}, {2, 2}, {2, 4}, {3, 3}, {4, 4}, {4, 6}, {5, 5}, {6, 6}}) {
      const std::pair patch{size(dim::height, down), size(dim::width, across)};
      if (patch.first * patch.second > 1 && std::ranges::count(sizes, patch) == 0) sizes.push_back(patch);
    }
    return sizes;
  }

  static std::pair<int64_t, int64_t> best_tile(const Target& target, int64_t patches, int64_t all_vectors) {
    std::tuple<double, int64_t, int64_t> best{INFINITY, 1, 1};
    for (int64_t vectors = 1; vectors <= std::min<int64_t>(all_vectors, target.vector_registers / 8 + 1); ++vectors) {
      const int64_t tile = balanced_size(patches, std::min<int64_t>(max_tile_rows(target, vectors), 14));
      best = std::min(best, {contraction_cycles(patches, tile, all_vectors, vectors), tile, vectors});
    }
    return {std::get<1>(best), std::get<2>(best)};
  }

  const Algorithm& vertical() const { return toom_cook(choice_.down, conv_.window[dim::height].kernel, conv_.window[dim::height].stride); }
  const Algorithm& horizontal() const { return toom_cook(choice_.across, conv_.window[dim::width].kernel, conv_.window[dim::width].stride); }
  int64_t points() const { return vertical().points() * horizontal().points(); }
  int64_t blocks() const { return ceil_divide(conv_.filters(), block_); }
  int64_t block_elements() const { return checked_multiply(points() * block_, conv_.channels()); }
  bool is_staged() const { return conv_.x.block > 1 || !conv_.x.is_contiguous(dim::channel); }

  /// An odd number of cache lines, so that rows and slabs spread over the cache's sets.
  int64_t spread(int64_t elements) const {
    const int64_t line = cache_line_bytes / conv_.element_bytes();
    return (ceil_divide(elements, line) | 1) * line;
  }
  int64_t pitch(int64_t channels) const { return channels * conv_.element_bytes() > 256 ? spread(channels) : round_up(channels, cache_line_bytes / conv_.element_bytes()); }
  int64_t slab(int64_t channels) const { return spread(patches_ * pitch(channels)); }

  Extents in_whole_patches(Extents box) const {
    box[dim::height] = round_up(box[dim::height], choice_.down);
    box[dim::width] = round_up(box[dim::width], choice_.across);
    return box;
  }
  Extents with_channels(int64_t channels) const {
    Extents box = box_;
    box[dim::channel] = channels;
    return box;
  }

  /// Tasks share the filters, and each transforms the same inputs, only if there are too few pixels to share.
  int64_t filters_per_task() const {
    const int64_t boxes = box_grid(conv_, target_, 1, conv_.filters(), {box_[dim::depth], box_[dim::height], box_[dim::width]}).boxes();
    return ceil_divide(blocks(), ceil_divide(target_.threads, boxes)) * block_;
  }

  bool is_accurate() const {
    // The error of a sum grows with the root of its length. The factors are measured, in f32.
    const double error = vertical().amplification * horizontal().amplification * 1.8e-8 * std::sqrt(real(conv_.channels()) + 30);
    return error <= (conv_.scalar == ir::Scalar::f32 ? 8e-6 : 2e-4);
  }

  double transform_cycles(LinearMap Algorithm::* which) const {
    const auto pass = [](const LinearMap& map) { return issue_cycles(1.25 * real(map.operations()), map.inputs, real(std::ssize(map.outputs))) + 3; };
    const LinearMap &first = vertical().*which, &second = horizontal().*which;
    return second.inputs * pass(first) + real(std::ssize(first.outputs)) * pass(second);
  }

  double filter_cycles() const {
    if (conv_.is_filter_constant) return 0;
    const double vectors = real(conv_.groups * conv_.channels() * ceil_divide(conv_.filters(), out_type_.lanes));
    const double gathering = real(conv_.taps()) * (conv_.w.step(dim::batch) == 1 ? 1 : 1.5 * out_type_.lanes);
    const double bytes = vectors * real(points() * out_type_.lanes) * conv_.element_bytes();
    return (vectors * (gathering + transform_cycles(&Algorithm::filter)) + 2 * fetch_cycles(target_, bytes, bytes + conv_.bytes())) / real(target_.threads);
  }

  double box_cycles(double short_boxes) const {
    const int bytes = conv_.element_bytes();
    const int64_t filters = std::min(filters_per_task(), conv_.filters());
    const int64_t out_vectors = ceil_divide(filters, out_type_.lanes);
    const double in_vectors = real(ceil_divide(conv_.channels(), in_type_.lanes));
    const double channels = real(conv_.channels()), count = real(points()), patches = real(patches_);
    const double blocks = real(ceil_divide(filters, block_)), panels = real(ceil_divide(filters, width_));
    const double tiles = real(ceil_divide(patches_, choice_.tile));
    const double input_bytes = count * patches * channels * bytes;
    const double product_bytes = count * patches * real(std::min(block_, filters)) * bytes;
    const double filter_bytes = count * channels * real(out_vectors * out_type_.lanes) * bytes;
    const double all_bytes = conv_.bytes() / real(grid_.tasks()) + filter_bytes * real(conv_.groups);
    const double own_bytes = input_bytes + product_bytes;
    const double box_bytes = own_bytes + filter_bytes + Stager::bytes(conv_, with_channels(conv_.channels())) + volume(with_channels(filters)) * bytes;
    const double block_bytes = own_bytes + filter_bytes / blocks;

    const Extents read = with_channels(is_staged() ? in_type_.lanes : conv_.channels());
    const double reading = fetch_box_cycles(conv_, target_, conv_.x, conv_.reach(read), all_bytes) * channels / real(read[dim::channel]);
    const double staging = is_staged() ? overlapped(in_vectors * Stager::cycles(conv_, target_, dim::channel, read), reading) : 0;
    const double going_in = overlapped(patches * in_vectors * transform_cycles(&Algorithm::input),
                                       2 * fetch_cycles(target_, input_bytes, box_bytes) + (is_staged() ? 0 : reading));

    const double panel_bytes = channels * real(width_) * bytes, slab_bytes = input_bytes / count;
    const double computing = count * (channels * contraction_cycles(patches_, choice_.tile, out_vectors, choice_.vectors) + tiles * panels * 12 + patches * real(out_vectors) * 0.75);
    const double fetching = short_boxes * fetch_cycles(target_, filter_bytes, grid_.boxes() > grid_.tasks() ? box_bytes : all_bytes) +
                            fetch_cycles(target_, filter_bytes * (tiles - 1), panel_bytes + 2 * slab_bytes / tiles) +
                            fetch_cycles(target_, input_bytes * blocks, block_bytes) +
                            fetch_cycles(target_, input_bytes * (panels - blocks), slab_bytes + panel_bytes) +
                            fetch_cycles(target_, product_bytes * blocks, block_bytes);

    const bool is_buffered = Output::is_buffered(conv_, dim::channel);
    const Extents written = with_channels(is_buffered ? out_type_.lanes : std::min(block_, filters));
    const double parts = real(filters) / real(written[dim::channel]);
    const double writing = parts * fetch_box_cycles(conv_, target_, conv_.y, written, all_bytes) * (conv_.residual ? 2 : 1);
    const double going_out = overlapped(patches * real(out_vectors) * transform_cycles(&Algorithm::output) + parts * Output::cycles(conv_, target_, out_type_, dim::channel, written),
                                        fetch_cycles(target_, product_bytes * blocks, block_bytes) + writing);
    return staging + going_in + overlapped(computing, fetching) + going_out;
  }

  Address half_way_memory(Builder& builder) const {
    const int64_t columns = std::max<int64_t>(horizontal().points(), horizontal().input.inputs);
    return builder.task_scratch("half_way", conv_.scalar, vertical().points() * columns * std::max(in_type_.lanes, out_type_.lanes));
  }

  /// The two passes of one of the three transforms, on one vector of each element of a patch.
  class Transform {
   public:
    using Source = std::function<Value(int row, const Index& column)>;
    using Destination = std::function<void(const Index& row, int column, Value)>;

    Transform(const Winograd& plan, Builder& builder, LinearMap Algorithm::* which, Type type, Address half_way)
        : builder_(builder),
          first_(plan.vertical().*which),
          second_(plan.horizontal().*which),
          type_(type),
          half_way_(std::move(half_way)),
          writer_(builder, type, {&first_, &second_}, plan.target_.vector_registers - std::max(first_.inputs, second_.inputs) - 5) {}

    void operator()(const Source& source, const Destination& destination) const {
      const auto at = [&](const Index& row, const Index& column) { return half_way_ + (row * second_.inputs + column) * type_.lanes; };
      builder_.loop(second_.inputs, [&](const Index& column) {
        writer_.apply(first_, [&](int row) { return source(row, column); }, [&](int row, Value value) { builder_.store(value, at(row, column)); });
      });
      builder_.loop(std::ssize(first_.outputs), [&](const Index& row) {
        writer_.apply(second_, [&](int column) { return builder_.load(type_, at(row, column)); }, [&](int column, Value value) { destination(row, column, value); });
      });
    }

   private:
    Builder& builder_;
    const LinearMap &first_, &second_;
    Type type_;
    Address half_way_;
    MapWriter writer_;
  };

  void transform_filter(const Site& site, const Address& filter) const {
    Builder& builder = site.builder;
    const Grid grid({{conv_.groups, 1}, {blocks(), 1}, {block_ / width_, 1}, {conv_.channels(), 1}, {choice_.vectors, 1}}, target_.threads);
    builder.stage("transform_filter", site.filter_phase(), grid.tasks(), [&](const Index& task) {
      const Transform transform(*this, builder, &Algorithm::filter, out_type_, half_way_memory(builder));
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        const Index &group = at[0].begin, &block = at[1].begin, &panel = at[2].begin, &channel = at[3].begin;
        const Index in_panel = at[4].begin * out_type_.lanes;
        const Index first = block * block_ + panel * width_ + in_panel;
        const Address start = filter + (group * blocks() + block) * block_elements() + (panel * conv_.channels() + channel) * width_ + in_panel;
        const int64_t in_full_vectors = conv_.filters() / out_type_.lanes * out_type_.lanes;
        const auto source = [&](int row, const Index& column) {
          const Value weights = builder.constant(out_type_, 0);
          const auto load = [&](int64_t count) {
            if (count > 0) builder.assign(weights, site.w.load(out_type_, {{group * conv_.filters() + first, channel, 0, row, column}, dim::batch, count}));
          };
          builder.guard(first, {.max = in_full_vectors - 1}, [&] { load(out_type_.lanes); });
          builder.guard(first, {in_full_vectors, in_full_vectors}, [&] { load(conv_.filters() - in_full_vectors); });
          return weights;
        };
        transform(source, [&](const Index& row, int column, Value value) {
          builder.store(value, start + (row * horizontal().points() + column) * (block_ * conv_.channels()));
        });
      });
    });
  }

  /// Calls `body` for each vector of channels in each patch, with the patch's number in the box.
  void for_each_patch(Builder& builder, const Box& box, Type type, const std::function<void(const Lanes&, const Index&)>& body) const {
    const int64_t down = ceil_divide(box.extents[dim::height], choice_.down), across = ceil_divide(box.extents[dim::width], choice_.across);
    builder.loop(box.extents[dim::depth], [&](const Index& plane) {
      builder.loop(down, [&](const Index& row) {
        builder.loop(across, [&](const Index& column) {
          tiles(builder, box[dim::channel], type.lanes, [&](const Span& channels) {
            const Point first{box.origin[dim::batch], channels.begin, box.origin[dim::depth] + plane,
                              box.origin[dim::height] + row * choice_.down, box.origin[dim::width] + column * choice_.across};
            body({first, dim::channel, channels.size}, (plane * down + row) * across + column);
          });
        });
      });
    });
  }

  void transform_inputs(const Site& site, const std::optional<Stager>& stager, const Memory& memory, Box box) const {
    Builder& builder = site.builder;
    const Axis &down = conv_.window[dim::height], &across = conv_.window[dim::width];
    const Transform transform(*this, builder, &Algorithm::input, in_type_, memory.half_way);
    box.extents = in_whole_patches(box.extents);
    tiles(builder, box[dim::channel], stager ? in_type_.lanes : conv_.channels(), [&](const Span& channels) {
      const Box part = box.with(dim::channel, channels);
      const Tensor x = stager ? stager->stage(part) : site.x;
      for_each_patch(builder, part, in_type_, [&](const Lanes& patch, const Index& number) {
        const auto source = [&](int row, const Index& column) {
          Lanes lanes = patch;
          lanes.first[dim::height] = down.position(patch.first[dim::height], row);
          lanes.first[dim::width] = across.position(patch.first[dim::width], column);
          if (stager) return x.load(in_type_, lanes);
          const Value value = builder.constant(in_type_, 0);
          builder.guard(lanes.first[dim::width], across.inside(), [&] {
            builder.guard(lanes.first[dim::height], down.inside(), [&] { builder.assign(value, x.load(in_type_, lanes)); });
          });
          return value;
        };
        const Address start = memory.inputs + number * pitch(conv_.channels()) + (patch.first[dim::channel] - box.origin[dim::channel]);
        transform(source, [&](const Index& row, int column, Value value) {
          builder.store(value, start + (row * horizontal().points() + column) * slab(conv_.channels()));
        });
      });
    });
  }

  void multiply(Builder& builder, const Memory& memory, const Index& block, const Box& box) const {
    const int64_t channels = conv_.channels();
    const int64_t patches = box.extents[dim::depth] * ceil_divide(box.extents[dim::height], choice_.down) * ceil_divide(box.extents[dim::width], choice_.across);
    builder.loop(points(), [&](const Index& point) {
      tiles(builder, {0, box.extents[dim::channel]}, width_, [&](const Span& filters) {
        const int64_t vectors = ceil_divide(filters.size, out_type_.lanes);
        const Address panel = memory.filter + block * block_elements() + (point * block_ + filters.begin) * channels;
        even_tiles(builder, {0, patches}, choice_.tile, [&](const Span& tile) {
          const RegisterTile sums(builder, out_type_, tile.size, vectors);
          const Address inputs = memory.inputs + point * slab(channels) + tile.begin * pitch(channels);
          // Each tile fetches its share of the next panel.
          const Lookahead next{panel + channels * width_ + tile.begin * (channels * width_ / patches), ceil_divide(width_ * tile.size, patches)};
          reduce(builder, conv_.scalar, channels, tile.size * vectors, {next}, [&](const Index& channel) {
            const std::vector<Value> weights = sums.load_vectors(panel + channel * width_);
            for (int64_t i = 0; i < tile.size; ++i) sums.add_products(i, inputs + i * pitch(channels) + channel, weights);
          });
          const Address products = memory.products + point * slab(block_) + tile.begin * pitch(block_) + filters.begin;
          for (int64_t i = 0; i < tile.size * vectors; ++i) {
            builder.store(sums.sum(i / vectors, i % vectors), products + i / vectors * pitch(block_) + i % vectors * out_type_.lanes);
          }
        });
      });
    });
  }

  void transform_products(Builder& builder, const Output& output, const Memory& memory, const Box& box) const {
    const Transform transform(*this, builder, &Algorithm::output, out_type_, memory.half_way);
    const int64_t together = Output::is_buffered(conv_, dim::channel) ? out_type_.lanes : block_;
    tiles(builder, box[dim::channel], together, [&](const Span& filters) {
      const Box part = box.with(dim::channel, filters);
      for_each_patch(builder, part, out_type_, [&](const Lanes& patch, const Index& number) {
        const Address start = memory.products + number * pitch(block_) + (patch.first[dim::channel] - box.origin[dim::channel]);
        const auto source = [&](int row, const Index& column) {
          return builder.load(out_type_, start + (column + row * horizontal().points()) * slab(block_));
        };
        transform(source, [&](const Index& row, int column, Value value) {
          const Lanes lanes{moved(moved(patch.first, dim::height, row), dim::width, column), dim::channel, patch.count};
          builder.guard(lanes.first[dim::height], {.max = conv_.y.extents[dim::height] - 1}, [&] {
            builder.guard(lanes.first[dim::width], {.max = conv_.y.extents[dim::width] - 1}, [&] { output.put(part, {{value, lanes}}); });
          });
        });
      });
      output.flush(part);
    });
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type in_type_, out_type_;
  int64_t width_, block_;  // filters in a panel, and in the panels that go together
  Extents box_;            // the largest, in whole patches and with one channel
  int64_t patches_;        // in that box
  Grid grid_;
};

}  // namespace

constinit const Variant winograd = variant_of<Winograd>("winograd");

}  // namespace cj::conv
