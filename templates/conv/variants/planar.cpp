#include "templates/conv/variants/planar.h"

#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"

namespace cj::conv {
namespace {

class Writer : Planar {
 public:
  explicit Writer(const Planar& plan) : Planar(plan) {}

  void write(const Site& site) const {
    Builder& builder = site.builder;
    const Panels panels(site, shape_);
    builder.stage("planar", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Output output(site, type_, dim::width, outputs_);
      const auto stager = choice_.staged ? std::make_optional<Stager>(site, dim::width, inputs_) : std::nullopt;
      for_each_box(builder, grid_, Outer(choice_.order), task, [&](const Span& groups, const Box& box) {
        Box read = box.with(dim::channel, {groups.begin * conv_.channels(), groups.size * conv_.channels()});
        read.extents = in_whole_vectors(read.extents);
        const Tensor x = stager ? stager->stage(read) : site.x;
        const Span filters = box[dim::channel];
        const Box written =
            box.with(dim::channel, {groups.begin * conv_.filters() + filters.begin, groups.size * filters.size});
        tiles(builder, groups, 1, [&](const Span& group) {
          tiles(builder, filters, choice_.filters, [&](const Span& panel) {
            const Pass pass{x,
                            site.y,
                            stager,
                            panels.part(group.begin, panel.begin, 0),
                            group.begin * conv_.channels(),
                            written,
                            output,
                            ahead(site, box, panel)};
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
    const Tensor &x, &y;
    const std::optional<Stager>& stager;
    Tensor w;
    Index first_channel;
    const Box& written;
    const Output& output;
    std::optional<Address> ahead;  // this panel's share of the next box, in x's first channel
  };

  std::optional<Address> ahead(const Site& site, const Box& box, const Span& panel) const {
    if (!choice_.fetch_x) return std::nullopt;
    const Index number = site.builder.divide(panel.begin - box.origin[dim::channel], choice_.filters);
    return site.x.at(
        moved(box.with(dim::channel, {0}).origin, dim::width, number * prefetch_share() + inputs_[dim::width]));
  }

  void sweep(const Pass& pass, const Box& box) const {
    Builder& builder = *pass.x.builder;
    const int64_t all_vectors = ceil_divide(box.extents[dim::width], type_.lanes);
    tiles(builder, box[dim::depth], 1, [&](const Span& plane) {
      even_tiles(builder, box[dim::height], choice_.lines, [&](const Span& lines) {
        tiles(builder, box[dim::width], balanced_size(all_vectors, choice_.vectors) * type_.lanes,
              [&](const Span& columns) {
                compute_tile(pass, Box(box[dim::batch], box[dim::channel], plane, lines, columns));
              });
      });
    });
  }

  /// One vector of a tile's columns, moved by a tap.
  Value load_pixels(const Pass& pass, const Box& tile, Point point, int64_t vector, const Index& kw) const {
    const Index first = tile.origin[dim::width] + vector * type_.lanes;
    point[dim::width] = pass.stager ? pass.stager->column(first, kw) : conv_.window[dim::width].position(first, kw);
    const int64_t count =
        pass.stager ? type_.lanes : std::min<int64_t>(type_.lanes, tile.extents[dim::width] - vector * type_.lanes);
    return pass.x.builder->load(type_, pass.x.at(point), count);
  }

  void compute_tile(const Pass& pass, const Box& tile) const {
    Builder& builder = *pass.x.builder;
    const auto [images, filters, planes, lines, columns] = tile.extents;
    const int64_t vectors = ceil_divide(columns, type_.lanes);
    const auto start_of = [&](int64_t filter, int64_t line) {
      return moved(moved(tile.origin, dim::channel, filter), dim::height, line);
    };
    for (int64_t row = 0; choice_.fetch_y && row < filters * lines; ++row) {
      const int64_t line = cache_line_bytes / conv_.element_bytes();
      for (int64_t i = 0; i < columns; i += line)
        builder.prefetch(pass.y.at(start_of(row / lines, row % lines)) + (i + 8 * line), 2);
    }
    const RegisterTile sums(builder, type_, filters * lines, vectors);
    const Axis& across = conv_.window[dim::width];
    constexpr int64_t most_unrolled_taps = 7;
    const bool unroll = across.kernel <= most_unrolled_taps && (across.stride > 1 || conv_.channels() == 1);
    const int64_t rows = conv_.window[dim::height].kernel, together = lines == 1 ? 1 : rows;
    const int64_t tap_terms = together * conv_.channels();
    const auto add_taps = [&](const Point& tap) {
      if (lines == 1) return add_tap(pass, tile, sums, tap);
      sums.loop(conv_.channels(), rows,
                [&](const Index& channel) { add_column(pass, tile, sums, moved(tap, dim::channel, channel)); });
    };
    sums.loop(conv_.window[dim::depth].kernel, rows * across.kernel * conv_.channels(), [&](const Index& kd) {
      sums.loop(rows / together, across.kernel * tap_terms, [&](const Index& kh) {
        add_in_parts(sums.all(), across.kernel, tap_terms, [&](const Span& part) {
          repeat(builder, part.size, unroll, [&](const Index& i) { add_taps({0, 0, kd, kh, part.begin + i}); });
        });
      });
    });

    std::vector<Sum> results;
    for (int64_t row = 0; row < filters * lines; ++row) {
      for (int64_t v = 0; v < vectors; ++v) {
        const Point first = moved(start_of(row / lines, row % lines), dim::width, v * type_.lanes);
        results.push_back(
            {sums.sum(row, v), {first, dim::width, std::min<int64_t>(type_.lanes, columns - v * type_.lanes)}});
      }
    }
    pass.output.put(pass.written, results);
  }

  /// The first row of x that a tile reads for a weight.
  Point row_for(const Pass& pass, const Box& tile, const Point& weight) const {
    const auto position = [&](int d) { return conv_.window[d].position(tile.origin[d], weight[d]); };
    return {tile.origin[dim::batch], pass.first_channel + weight[dim::channel], position(dim::depth),
            position(dim::height)};
  }

  /// For a tile of one line: one tap in every channel.
  void add_tap(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& tap) const {
    const int64_t filters = tile.extents[dim::channel];
    std::vector<Value> pixels(ceil_divide(tile.extents[dim::width], type_.lanes));
    sums.reduce(conv_.channels(), {}, [&](const Index& channel) {
      const Point weight = moved(tap, dim::channel, channel);
      for (int64_t i = 0; pass.ahead && i < prefetch_share(); i += cache_line_bytes / conv_.element_bytes()) {
        pass.x.builder->prefetch(*pass.ahead + (pass.first_channel + channel) * conv_.x.strides[dim::channel] + i, 2);
      }
      for (int64_t v = 0; v < std::ssize(pixels); ++v)
        pixels[v] = load_pixels(pass, tile, row_for(pass, tile, weight), v, tap[dim::width]);
      for (int64_t filter = 0; filter < filters; ++filter)
        sums.add_products(filter, pass.w.at(weight) + filter, pixels);
    });
  }

  /// For a tile of several lines: one column of the kernel in one channel.
  void add_column(const Pass& pass, const Box& tile, const RegisterTile& sums, const Point& top) const {
    Builder& builder = *pass.x.builder;
    const Axis& down = conv_.window[dim::height];
    const auto [images, filters, planes, lines, columns] = tile.extents;
    std::vector<Value> weights;
    weights.reserve(down.kernel * filters);
    for (int64_t i = 0; i < down.kernel * filters; ++i) {
      weights.push_back(builder.broadcast(type_, pass.w.at(moved(top, dim::height, i / filters)) + i % filters));
    }
    for (const auto& [offset, uses] : shared_inputs(down, lines, down.kernel)) {
      for (int64_t v = 0; v * type_.lanes < columns; ++v) {
        const Value pixels =
            load_pixels(pass, tile, moved(row_for(pass, tile, top), dim::height, offset), v, top[dim::width]);
        for (const auto& [line, kh] : uses) {
          for (int64_t filter = 0; filter < filters; ++filter)
            builder.accumulate(sums.sum(filter * lines + line, v), weights[kh * filters + filter], pixels);
        }
      }
    }
  }

  int64_t prefetch_share() const { return ceil_divide(inputs_[dim::width], ceil_divide(filters_, choice_.filters)); }
};

}  // namespace

void Planar::build(const Site& site) const { Writer(*this).write(site); }

constinit const Variant planar = Variant::of<Planar>("planar");

}  // namespace cj::conv
