#include "templates/conv/variants/winograd.h"

#include "templates/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/stager.h"

namespace cj::conv {
namespace {

class Writer : Winograd {
 public:
  explicit Writer(const Winograd& plan) : Winograd(plan) {}

  void write(const Site& site) const {
    Builder& builder = site.builder;
    const Address filter = site.filter_memory(
        checked_multiply(conv_.groups * blocks(), block_elements()),
        fmt::format("winograd {} {} {} {} {} {}", choice_.down, choice_.across, conv_.window[dim::height].stride,
                    conv_.window[dim::width].stride, width_, block_));
    transform_filter(site, filter);
    builder.stage("winograd", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const Memory memory{filter, builder.task_scratch("inputs", conv_.scalar, points() * slab(conv_.channels())),
                          builder.task_scratch("products", conv_.scalar, points() * slab(block_)),
                          half_way_memory(builder)};
      const auto stager =
          is_staged() ? std::make_optional<Stager>(site, dim::channel, with_channels(in_type_.lanes)) : std::nullopt;
      const Output output(site, out_type_, dim::channel, with_channels(out_type_.lanes));
      for_each_box(builder, grid_, task, [&](const Span& group, const Box& box) {
        transform_inputs(site, stager, memory,
                         box.with(dim::channel, {group.begin * conv_.channels(), conv_.channels()}));
        tiles(builder, box[dim::channel], block_, [&](const Span& filters) {
          multiply(builder, memory, group.begin * blocks() + builder.divide(filters.begin, block_),
                   box.with(dim::channel, filters));
          transform_products(builder, output, memory,
                             box.with(dim::channel, {group.begin * conv_.filters() + filters.begin, filters.size}));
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

  /// An odd number of cache lines, so that rows and slabs spread over the cache's sets.
  int64_t spread(int64_t elements) const {
    const int64_t line = cache_line_bytes / conv_.element_bytes();
    return (ceil_divide(elements, line) | 1) * line;
  }

  int64_t pitch(int64_t channels) const {
    return channels * conv_.element_bytes() > 256 ? spread(channels)
                                                  : round_up(channels, cache_line_bytes / conv_.element_bytes());
  }

  int64_t slab(int64_t channels) const { return spread(patches_ * pitch(channels)); }

  int64_t block_elements() const { return checked_multiply(points() * block_, conv_.channels()); }

  Address half_way_memory(Builder& builder) const {
    const int64_t columns = std::max<int64_t>(horizontal().points(), horizontal().input.inputs);
    return builder.task_scratch("half_way", conv_.scalar,
                                vertical().points() * columns * std::max(in_type_.lanes, out_type_.lanes));
  }

  void transform_filter(const Site& site, const Address& filter) const {
    Builder& builder = site.builder;
    const Grid grid(
        {{conv_.groups, 1}, {blocks(), 1}, {block_ / width_, 1}, {conv_.channels(), 1}, {choice_.vectors, 1}},
        target_.threads);
    builder.stage("transform_filter", site.filter_phase(), grid.tasks(), [&](const Index& task) {
      const Transform transform(builder, target_, out_type_, vertical().filter, horizontal().filter,
                                half_way_memory(builder));
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        const Index &group = at[0].begin, &block = at[1].begin, &panel = at[2].begin, &channel = at[3].begin;
        const Index in_panel = at[4].begin * out_type_.lanes;
        const Index first = block * block_ + panel * width_ + in_panel;
        const Address start = filter + (group * blocks() + block) * block_elements() +
                              (panel * conv_.channels() + channel) * width_ + in_panel;
        const int64_t in_full_vectors = conv_.filters() / out_type_.lanes * out_type_.lanes;
        const auto source = [&](int row, const Index& column) {
          const Value weights = builder.constant(out_type_, 0);
          const auto load = [&](int64_t count) {
            if (count > 0)
              builder.assign(
                  weights,
                  site.w.load(out_type_,
                              {{group * conv_.filters() + first, channel, 0, row, column}, dim::batch, count}));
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
  void for_each_patch(Builder& builder, const Box& box, Type type,
                      const std::function<void(const Lanes&, const Index&)>& body) const {
    const int64_t down = ceil_divide(box.extents[dim::height], choice_.down),
                  across = ceil_divide(box.extents[dim::width], choice_.across);
    builder.loop(box.extents[dim::depth], [&](const Index& plane) {
      builder.loop(down, [&](const Index& row) {
        builder.loop(across, [&](const Index& column) {
          tiles(builder, box[dim::channel], type.lanes, [&](const Span& channels) {
            const Point first{box.origin[dim::batch], channels.begin, box.origin[dim::depth] + plane,
                              box.origin[dim::height] + row * choice_.down,
                              box.origin[dim::width] + column * choice_.across};
            body({first, dim::channel, channels.size}, (plane * down + row) * across + column);
          });
        });
      });
    });
  }

  void transform_inputs(const Site& site, const std::optional<Stager>& stager, const Memory& memory, Box box) const {
    Builder& builder = site.builder;
    const Axis &down = conv_.window[dim::height], &across = conv_.window[dim::width];
    const Transform transform(builder, target_, in_type_, vertical().input, horizontal().input, memory.half_way);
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
            builder.guard(lanes.first[dim::height], down.inside(),
                          [&] { builder.assign(value, x.load(in_type_, lanes)); });
          });
          return value;
        };
        const Address start =
            memory.inputs + number * pitch(conv_.channels()) + (patch.first[dim::channel] - box.origin[dim::channel]);
        transform(source, [&](const Index& row, int column, Value value) {
          builder.store(value, start + (row * horizontal().points() + column) * slab(conv_.channels()));
        });
      });
    });
  }

  void multiply(Builder& builder, const Memory& memory, const Index& block, const Box& box) const {
    const int64_t channels = conv_.channels();
    const int64_t patches = box.extents[dim::depth] * ceil_divide(box.extents[dim::height], choice_.down) *
                            ceil_divide(box.extents[dim::width], choice_.across);
    builder.loop(points(), [&](const Index& point) {
      tiles(builder, {0, box.extents[dim::channel]}, width_, [&](const Span& filters) {
        const int64_t vectors = ceil_divide(filters.size, out_type_.lanes);
        const Address panel = memory.filter + block * block_elements() + (point * block_ + filters.begin) * channels;
        even_tiles(builder, {0, patches}, choice_.tile, [&](const Span& tile) {
          const RegisterTile sums(builder, out_type_, tile.size, vectors);
          const Address inputs = memory.inputs + point * slab(channels) + tile.begin * pitch(channels);
          // Each tile fetches its share of the next panel.
          const Lookahead next{panel + channels * width_ + tile.begin * (channels * width_ / patches),
                               ceil_divide(width_ * tile.size, patches)};
          reduce(builder, conv_.scalar, channels, tile.size * vectors,
                 streams_filter() ? std::vector{next} : std::vector<Lookahead>{}, [&](const Index& channel) {
                   const std::vector<Value> weights = sums.load_vectors(panel + channel * width_);
                   for (int64_t i = 0; i < tile.size; ++i)
                     sums.add_products(i, inputs + i * pitch(channels) + channel, weights);
                 });
          const Address products = memory.products + point * slab(block_) + tile.begin * pitch(block_) + filters.begin;
          for (int64_t i = 0; i < tile.size * vectors; ++i) {
            builder.store(sums.sum(i / vectors, i % vectors),
                          products + i / vectors * pitch(block_) + i % vectors * out_type_.lanes);
          }
        });
      });
    });
  }

  void transform_products(Builder& builder, const Output& output, const Memory& memory, const Box& box) const {
    const Transform transform(builder, target_, out_type_, vertical().output, horizontal().output, memory.half_way);
    const int64_t together = Output::is_buffered(conv_, dim::channel) ? out_type_.lanes : block_;
    tiles(builder, box[dim::channel], together, [&](const Span& filters) {
      const Box part = box.with(dim::channel, filters);
      for_each_patch(builder, part, out_type_, [&](const Lanes& patch, const Index& number) {
        const Address start =
            memory.products + number * pitch(block_) + (patch.first[dim::channel] - box.origin[dim::channel]);
        const auto source = [&](int row, const Index& column) {
          return builder.load(out_type_, start + (column + row * horizontal().points()) * slab(block_));
        };
        transform(source, [&](const Index& row, int column, Value value) {
          const Lanes lanes{moved(moved(patch.first, dim::height, row), dim::width, column), dim::channel, patch.count};
          builder.guard(lanes.first[dim::height], {.max = conv_.y.extents[dim::height] - 1}, [&] {
            builder.guard(lanes.first[dim::width], {.max = conv_.y.extents[dim::width] - 1},
                          [&] { output.put(part, {{value, lanes}}); });
          });
        });
      });
      output.flush(part);
    });
  }
};

}  // namespace

void Winograd::build(const Site& site) const { Writer(*this).write(site); }

constinit const Variant winograd = variant_of<Winograd>("winograd");

}  // namespace cj::conv
