// Vectors of pixels times broadcast weights: for planes in memory, and for few filters or channels in a group.
#include "templates/contraction.h"
#include "templates/conv/boxes.h"
#include "templates/conv/output.h"
#include "templates/conv/panels.h"
#include "templates/conv/stager.h"
#include "templates/copy.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

class Planar {
 public:
  static constexpr std::array knobs{Knob{"filters", 1, 30}, Knob{"lines", 1, 30}, Knob{"vectors", 1, 30}, Knob{"groups"}, Knob{"panels", 1, 1 << 30},
                                    Knob{"depth"},          Knob{"rows"},         Knob{"columns"},        Knob{"staged", 0, 1}};
  struct Choice {
    int64_t filters, lines, vectors;  // of a register tile, whose lines share the rows that they read
    int64_t groups, panels;           // in a box
    Pixels box;
    int64_t staged;
  };

  static std::vector<Choice> propose(const Convolution& conv, const Target& target) {
    const int64_t lanes = vector_for(target, conv.scalar, conv.y.extents[dim::width]).lanes;
    // Where groups lie side by side in memory, a box takes enough of them to use whole lines.
    const bool is_interleaved = conv.x.step(dim::channel) == 1 || conv.y.step(dim::channel) == 1;
    const int64_t line = cache_line_bytes / conv.element_bytes();
    const int64_t groups = std::min(conv.groups, is_interleaved ? ceil_divide(line, std::min(conv.channels(), conv.filters())) : 1);
    std::vector<Choice> choices;
    for (Choice choice : register_tiles(conv, target, ceil_divide(conv.y.extents[dim::width], lanes))) {
      const int64_t all_panels = ceil_divide(conv.filters(), choice.filters);
      const int64_t panel_bytes = choice.filters * conv.channels() * conv.taps() * conv.element_bytes();
      const int64_t in_cache = balanced_size(all_panels, target.l2_bytes / 3 / panel_bytes);
      for (const int64_t panels : {all_panels, std::min(in_cache, ceil_divide(all_panels, target.threads))}) {
        choice.groups = panels == all_panels ? groups : 1;
        choice.panels = panels;
        const int64_t sharing = ceil_divide(all_panels, panels) * ceil_divide(conv.groups, choice.groups) % target.threads == 0 ? 1 : target.threads;
        for (const Pixels& box : pixel_boxes(conv, {1, choice.lines, choice.vectors * lanes}, 4, 4096, sharing)) {
          choice.box = box;
          for (choice.staged = can_read_in_place(conv) ? 0 : 1; choice.staged < 2; ++choice.staged) choices.push_back(choice);
        }
        if (target.threads == 1 && in_cache == all_panels) break;
      }
    }
    return choices;
  }

  Planar(const Convolution& conv, const Target& target, const Choice& choice)
      : conv_(conv),
        target_(target),
        choice_(choice),
        type_(vector_for(target, conv.scalar, conv.y.extents[dim::width])),
        shape_{conv.groups, conv.filters(), choice.filters, conv.channels()},
        groups_(std::min(choice.groups, conv.groups)),
        filters_(std::min(choice.panels * choice.filters, conv.filters())),
        grid_(box_grid(conv, target, groups_, filters_, choice.box)),
        inputs_(in_whole_vectors(box_extents(conv, groups_ * conv.channels(), choice.box))),
        outputs_(box_extents(conv, groups_ * filters_, choice.box)) {}

  Estimate estimate() const {
    if (registers(conv_, choice_) > target_.vector_registers) return decline("the tile does not fit the registers");
    if (conv_.channels() * conv_.taps() > conv_.longest_sum()) return decline("a sum is too long to be accurate");
    if (groups_ > 1 && filters_ < conv_.filters()) return decline("a box of several groups needs all their filters");
    if (!choice_.staged && !can_read_in_place(conv_)) return decline("this input has to be staged");
    if (const char* objection = choice_.staged ? Stager::objection(conv_, box_extents(conv_, inputs_[dim::channel], choice_.box)) : nullptr) {
      return decline(objection);
    }
    const double boxes = volume(conv_.y.extents) / volume(outputs_);
    return {std::max(boxes, 0.5 * (boxes + real(grid_.boxes()))) * grid_.largest_share() * box_cycles() + Panels::cycles(conv_, target_, shape_)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Panels panels(site, shape_);
    builder.stage("planar", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Output output(site, type_, dim::width, outputs_);
      const auto stager = choice_.staged ? std::make_optional<Stager>(site, dim::width, inputs_) : std::nullopt;
      for_each_box(builder, grid_, task, [&](const Span& groups, const Box& box) {
        Box read = box.with(dim::channel, {groups.begin * conv_.channels(), groups.size * conv_.channels()});
        read.extents = in_whole_vectors(read.extents);
        const Tensor x = stager ? stager->stage(read) : site.x;
        const Span filters = box[dim::channel];
        const Box written = box.with(dim::channel, {groups.begin * conv_.filters() + filters.begin, groups.size * filters.size});
        tiles(builder, groups, 1, [&](const Span& group) {
          tiles(builder, filters, choice_.filters, [&](const Span& panel) {
            const Pass pass{x, stager, panels.part(group.begin, panel.begin, 0), group.begin * conv_.channels(), written, output};
            sweep(pass, box.with(dim::channel, {group.begin * conv_.filters() + panel.begin, panel.size}));
          });
        });
        output.flush(written);
      });
    });
  }

 private:
  /// One panel over one box.
  struct Pass {
    const Tensor& x;
    const std::optional<Stager>& stager;
    Tensor w;
    Index first_channel;
    const Box& written;
    const Output& output;
  };

  static bool can_read_in_place(const Convolution& conv) {
    return conv.x.block == 1 && conv.x.is_contiguous(dim::width) && conv.window[dim::width].stride == 1 &&
           std::ranges::none_of(conv.window, &Axis::is_padded);
  }

  static int64_t registers(const Convolution& conv, const Choice& choice) {
    const int64_t held = choice.lines > 1 ? choice.filters * conv.window[dim::height].kernel : choice.vectors;
    return choice.filters * choice.lines * choice.vectors + held + 1;
  }

  static std::vector<Choice> register_tiles(const Convolution& conv, const Target& target, int64_t all_vectors) {
    std::vector<Choice> shapes;
    const int64_t most_vectors = conv.filters() > 2 ? target.vector_registers / 8 + 1 : 8;
    for (int64_t vectors = 1; vectors <= std::min(all_vectors, most_vectors); ++vectors) {
      if (balanced_size(all_vectors, vectors) != vectors || (vectors == 1 && all_vectors > 1)) continue;
      const int64_t rows = std::min<int64_t>(max_tile_rows(target, vectors), 14);
      if (rows > 0) shapes.push_back({.filters = balanced_size(conv.filters(), rows), .lines = 1, .vectors = vectors});
      // With few filters, only sharing rows among lines keeps the loads few enough.
      const int64_t kernel = conv.window[dim::height].kernel;
      const int64_t filters = balanced_size(conv.filters(), 2);
      const int64_t lines = std::min<int64_t>((target.vector_registers - 1 - filters * kernel) / (filters * vectors), 14);
      if (kernel > 1 && lines > 1 && conv.filters() <= 4) {
        shapes.push_back({.filters = filters, .lines = balanced_size(conv.y.extents[dim::height], lines), .vectors = vectors});
      }
    }
    return shapes;
  }

  Extents in_whole_vectors(Extents box) const {
    box[dim::width] = round_up(box[dim::width], type_.lanes);
    return box;
  }

  double box_cycles() const {
    const int bytes = conv_.element_bytes();
    const Axis& down = conv_.window[dim::height];
    const double all_vectors = real(inputs_[dim::width] / type_.lanes);
    const double across = std::ceil(all_vectors / real(choice_.vectors));
    const double strips = real(ceil_divide(inputs_[dim::height], choice_.lines));
    const double tiles = real(inputs_[dim::depth]) * strips * across;
    const double panels = real(ceil_divide(filters_, choice_.filters));
    const double vectors = all_vectors / across, lines = real(inputs_[dim::height]) / strips, filters = real(filters_) / panels;
    const double sums = vectors * lines * filters;
    // A vector that is not aligned takes two accesses whenever it crosses a line.
    const bool is_aligned = conv_.window[dim::width].kernel == 1 && (choice_.staged || conv_.x.strides[dim::channel] % type_.lanes == 0);
    const double load = is_aligned ? 1 : 1 + 1.5 * type_.lanes * bytes / cache_line_bytes;
    const double taps = real(down.kernel);
    const double rows_read = choice_.lines > 1 ? std::min((lines - 1) * real(down.stride) + taps, lines * taps) : taps;
    const double loads = rows_read * vectors * load + filters * taps;
    const double column = std::max(issue_cycles(sums * taps, loads), 4.6 * taps) + 0.08 * loads + 1;
    const double computing = real(groups_) * panels * tiles * (real(conv_.channels() * conv_.taps()) / taps * column + 12 + 0.25 * sums);

    const double all_bytes = conv_.bytes() / real(grid_.tasks());
    const double x_bytes = Stager::bytes(conv_, inputs_);
    const double w_bytes = real(groups_ * filters_ * conv_.channels() * conv_.taps()) * bytes;
    const double box_bytes = w_bytes + x_bytes + volume(outputs_) * bytes;
    const double panel_bytes = (box_bytes - x_bytes) / panels / real(groups_);
    const double sets = choice_.staged ? 1 : std::min(1.0, usable_sets(target_, conv_.x.strides[dim::channel] * bytes) * all_vectors * type_.lanes * bytes / cache_line_bytes);
    const double boxes = real(conv_.pixels()) * real(outputs_[dim::channel]) / volume(outputs_);
    const double rereads = real(conv_.channels() * conv_.taps()) * vectors * type_.lanes * bytes;
    double fetching = fetch_cycles(target_, w_bytes / boxes, all_bytes) + fetch_cycles(target_, w_bytes, box_bytes) +
                      fetch_cycles(target_, x_bytes * (panels - 1), x_bytes / real(groups_) / sets + 2 * panel_bytes) * (choice_.staged ? 1 : 2) +
                      fetch_cycles(target_, rereads * tiles * panels * real(groups_), conv_.taps() > 1 ? rereads / real(conv_.taps()) : 0);
    double reading = fetch_box_cycles(conv_, target_, conv_.x, conv_.reach(inputs_), all_bytes);
    double writing = fetch_box_cycles(conv_, target_, conv_.y, outputs_, all_bytes) * (conv_.residual ? 2 : 1);
    if (!choice_.staged) fetching += std::exchange(reading, 0);
    if (!Output::is_buffered(conv_, dim::width)) fetching += std::exchange(writing, 0);
    const double staging = choice_.staged ? Stager::cycles(conv_, target_, dim::width, inputs_) + fetch_cycles(target_, 2 * x_bytes, box_bytes) : 0;
    return overlapped(computing, fetching) + overlapped(staging, reading) +
           overlapped(Output::cycles(conv_, target_, type_, dim::width, outputs_), writing) + 20;
  }

  void sweep(const Pass& pass, const Box& box) const {
    Builder& builder = *pass.x.builder;
    const int64_t all_vectors = ceil_divide(box.extents[dim::width], type_.lanes);
    tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
      even_tiles(builder, box[dim::height], choice_.lines, [&](const Span& lines) {
        tiles(builder, box[dim::width], balanced_size(all_vectors, choice_.vectors) * type_.lanes, [&](const Span& columns) {
          compute_tile(pass, Box(box[dim::batch], box[dim::channel], plane, lines, columns));
        });
      });
    });
  }

  /// One vector of a tile's columns, moved by a tap.
  Value load_pixels(const Pass& pass, const Box& tile, Point point, int64_t vector, const Index& kw) const {
    const Index first = tile.origin[dim::width] + vector * type_.lanes;
    point[dim::width] = pass.stager ? pass.stager->column(first, kw) : conv_.window[dim::width].position(first, kw);
    const int64_t count = pass.stager ? type_.lanes : std::min<int64_t>(type_.lanes, tile.extents[dim::width] - vector * type_.lanes);
    return pass.x.builder->load(type_, pass.x.at(point), count);
  }

  void compute_tile(const Pass& pass, const Box& tile) const {
    Builder& builder = *pass.x.builder;
    const auto [images, filters, planes, lines, columns] = tile.extents;
    const int64_t vectors = ceil_divide(columns, type_.lanes);
    const auto start_of = [&](int64_t filter, int64_t line) { return moved(moved(tile.origin, dim::channel, filter), dim::height, line); };
    for (int64_t row = 0; row < filters * lines; ++row) pass.output.prefetch({start_of(row / lines, row % lines), dim::width, columns});
    const RegisterTile sums(builder, type_, filters * lines, vectors);
    const Axis& across = conv_.window[dim::width];
    constexpr int64_t most_unrolled_taps = 7;
    const bool unroll = across.kernel <= most_unrolled_taps && (across.stride > 1 || conv_.channels() == 1);
    builder.loop(conv_.window[dim::depth].kernel, [&](const Index& kd) {
      builder.loop(lines == 1 ? conv_.window[dim::height].kernel : 1, [&](const Index& kh) {
        repeat(builder, across.kernel, unroll, [&](const Index& kw) {
          const Point tap{0, 0, kd, kh, kw};
          if (lines == 1) return add_tap(pass, tile, sums, tap);
          builder.loop(conv_.channels(), [&](const Index& channel) { add_column(pass, tile, sums, moved(tap, dim::channel, channel)); });
        });
      });
    });

    std::vector<Sum> results;
    for (int64_t row = 0; row < filters * lines; ++row) {
      for (int64_t v = 0; v < vectors; ++v) {
        const Point first = moved(start_of(row / lines, row % lines), dim::width, v * type_.lanes);
        results.push_back({sums.sum(row, v), {first, dim::width, std::min<int64_t>(type_.lanes, columns - v * type_.lanes)}});
      }
    }
    pass.output.put(pass.written, results);
  }

  /// The first row of x that a tile reads for a weight.
  Point row_for(const Pass& pass, const Box& tile, const Point& weight) const {
    const auto position = [&](int d) { return conv_.window[d].position(tile.origin[d], weight[d]); };
    return {tile.origin[dim::batch], pass.first_channel + weight[dim::channel], position(dim::depth), position(dim::height)};
  }

  /// For a tile of one line: one tap in every channel.
  void add_tap(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& tap) const {
    const int64_t filters = tile.extents[dim::channel];
    std::vector<Value> pixels(ceil_divide(tile.extents[dim::width], type_.lanes));
    reduce(*pass.x.builder, conv_.scalar, conv_.channels(), filters * std::ssize(pixels), {}, [&](const Index& channel) {
      const Point weight = moved(tap, dim::channel, channel);
      for (int64_t v = 0; v < std::ssize(pixels); ++v) pixels[v] = load_pixels(pass, tile, row_for(pass, tile, weight), v, tap[dim::width]);
      for (int64_t filter = 0; filter < filters; ++filter) sums.add_products(filter, pass.w.at(weight) + filter, pixels);
    });
  }

  /// For a tile of several lines: one column of the kernel in one channel.
  void add_column(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& top) const {
    Builder& builder = *pass.x.builder;
    const Axis& down = conv_.window[dim::height];
    const auto [images, filters, planes, lines, columns] = tile.extents;
    std::vector<Value> weights;
    for (int64_t i = 0; i < down.kernel * filters; ++i) {
      weights.push_back(builder.broadcast(type_, pass.w.at(moved(top, dim::height, i / filters)) + i % filters));
    }
    for (const auto& [offset, uses] : shared_inputs(down, lines, down.kernel)) {
      for (int64_t v = 0; v * type_.lanes < columns; ++v) {
        const Value pixels = load_pixels(pass, tile, moved(row_for(pass, tile, top), dim::height, offset), v, top[dim::width]);
        for (const auto& [line, kh] : uses) {
          for (int64_t filter = 0; filter < filters; ++filter) builder.accumulate(sums.sum(filter * lines + line, v), weights[kh * filters + filter], pixels);
        }
      }
    }
  }

  const Convolution& conv_;
  const Target& target_;
  Choice choice_;
  Type type_;
  Panels::Shape shape_;
  int64_t groups_, filters_;  // in a box
  Grid grid_;
  Extents inputs_, outputs_;  // of the largest box, with the channels of x and of y
};

}  // namespace

constinit const Variant planar = variant_of<Planar>("planar");

}  // namespace cj::conv
