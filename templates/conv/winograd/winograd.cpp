#include "templates/conv/winograd/winograd.h"

#include "templates/blocks/contraction.h"
#include "templates/conv/output.h"
#include "templates/conv/winograd/fallback.h"
#include "templates/conv/winograd/safe_range.h"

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
    const Fallback fallback(site, patches_, {box_[dim::depth], box_[dim::height], box_[dim::width]}, choice_.vectors,
                            block_);
    builder.stage("winograd", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const InputTransform transform_inputs(site, patches_, &Algorithm::input, with_channels(conv_.channels()));
      const Memory memory{filter,
                          transform_inputs.spectrum,
                          {builder, "products", patches_, count_, block_},
                          patches_.half_way(builder, target_)};
      const Output output(site, out_type_, dim::channel, with_channels(out_type_.lanes));
      const PatchGuard guard(site, patches_, with_channels(conv_.channels()));
      const Fallback::Memory plain = fallback.allocate();
      for_each_box(builder, grid_, Outer::filters, task, [&](const Span& group, const Box& box) {
        const Box inputs = box.with(dim::channel, {group.begin * conv_.channels(), conv_.channels()});
        if_filter_is_transformed(site, [&] { guard.judge(transform_inputs, inputs); }, [&] { guard.suspect_all(box); });
        const int64_t patches = patches_.count(box.extents);
        const Index suspects = guard.suspects(0, patches - 1);
        Tensor staged;
        builder.guard(suspects, {.min = 1}, [&] { staged = plain.stager.stage(inputs); });
        tiles(builder, box[dim::channel], block_, [&](const Span& filters) {
          const Box block = box.with(dim::channel, filters);
          builder.guard(suspects, {.max = patches - 1}, [&] {
            multiply(builder, memory, group.begin * blocks() + builder.divide(filters.begin, block_), block);
          });
          builder.guard(suspects, {.min = 1}, [&] { fallback.compute(plain, guard, staged, group.begin, block); });
          write_outputs(output, memory, guard, plain.sums,
                        box.with(dim::channel, {group.begin * conv_.filters() + filters.begin, filters.size}));
        });
      });
    });
  }

 private:
  struct Memory {
    Address filter;  // by group, block, point, panel, channel and filter
    Spectrum inputs, products;
    Address half_way;
  };

  static void if_filter_is_transformed(const Site& site, const Builder::Body& body,
                                       const Builder::Body& otherwise = {}) {
    if (!site.needs_plain_sums) fail(Fault::internal, "the filter has not been screened");
    site.builder.guard(site.builder.fetch(*site.needs_plain_sums, {0, 1}), {0, 0}, body, otherwise);
  }
  double filter_scale() const { return SafeRange(conv_.scalar).filter_scale; }

  int64_t block_elements() const { return checked_multiply(points() * block_, conv_.channels()); }

  void transform_filter(const Site& site, const Address& filter) const {
    Builder& builder = site.builder;
    const Layout layout = piece_layout();
    const Grid grid({{conv_.groups, 1}, {conv_.filters(), width_}, {conv_.channels(), layout.extents[dim::channel]}},
                    target_.threads);
    builder.stage("transform_filter", site.filter_phase(), grid.tasks(), [&](const Index& task) {
      const Tensor piece{&builder, builder.task_scratch("piece", conv_.scalar, layout.span()), layout};
      const Address half_way = patches_.half_way(builder, target_);
      const auto transform_box = [&](const Grid::Spans& at) {
        const Span &group = at[0], &panel = at[1], &channels = at[2];
        const Address start = filter +
                              (group.begin * blocks() + builder.divide(panel.begin, block_)) * block_elements() +
                              builder.modulo(panel.begin, block_) * conv_.channels();
        tiles(builder, {0, panel.size}, out_type_.lanes, [&](const Span& vector) {
          const Box box =
              Box(layout.extents)
                  .with(dim::batch, {group.begin * conv_.filters() + panel.begin + vector.begin, vector.size})
                  .with(dim::channel, channels);
          if (vector.size < out_type_.lanes) clear_box(target_, conv_.scalar, piece, Box(layout.extents));
          copy_box(target_, conv_.scalar, site.filters_of(group.begin), box, piece.placed_at(box.origin));
          const Transform transform(builder, target_, out_type_, patches_.vertical().filter,
                                    patches_.horizontal().filter, half_way);
          builder.loop(channels.size, [&](const Index& channel) {
            const auto source = [&](int row, const Index& column) {
              const Point tap{0, channel, 0, conv_.tap(dim::height, row), conv_.tap(dim::width, column)};
              return builder.load(out_type_, piece.at(tap)) * filter_scale();
            };
            transform(source, [&](const Index& row, int column, Value value) {
              const Index point = row * patches_.horizontal().points() + column;
              builder.store(value, start + point * (block_ * conv_.channels()) + (channels.begin + channel) * width_ +
                                       vector.begin);
            });
          });
        });
      };
      if_filter_is_transformed(site, [&] { grid.for_each_box(builder, task, transform_box); });
    });
  }

  void multiply(Builder& builder, const Memory& memory, const Index& block, const Box& box) const {
    const int64_t channels = conv_.channels();
    const int64_t patches = patches_.count(box.extents);
    builder.loop(points(), [&](const Index& point) {
      tiles(builder, {0, box.extents[dim::channel]}, width_, [&](const Span& filters) {
        const int64_t vectors = ceil_divide(filters.size, out_type_.lanes);
        const Address panel = memory.filter + block * block_elements() + (point * block_ + filters.begin) * channels;
        even_tiles(builder, {0, patches}, choice_.tile, [&](const Span& tile) {
          const RegisterTile sums(builder, out_type_, tile.size, vectors);
          // Each tile fetches its share of the next panel.
          const Lookahead next{panel + channels * width_ + tile.begin * (channels * width_ / patches),
                               ceil_divide(width_ * tile.size, patches)};
          sums.reduce(channels, choice_.fetch_w ? std::vector{next} : std::vector<Lookahead>{},
                      [&](const Index& channel) {
                        const std::vector<Value> weights = sums.load_vectors(panel + channel * width_);
                        for (int64_t i = 0; i < tile.size; ++i)
                          sums.add_products(i, memory.inputs.at(point, tile.begin + i, channel), weights);
                      });
          for (int64_t i = 0; i < tile.size * vectors; ++i) {
            builder.store(
                sums.sum(i / vectors, i % vectors),
                memory.products.at(point, tile.begin + i / vectors, filters.begin + i % vectors * out_type_.lanes));
          }
        });
      });
    });
  }

  /// Each patch is transformed back from its products, or taken from the plain sums if it is suspect.
  void write_outputs(const Output& output, const Memory& memory, const PatchGuard& guard, const Tensor& plain_sums,
                     const Box& box) const {
    Builder& builder = *plain_sums.builder;
    const int64_t together = Output::is_buffered(conv_, dim::channel) ? out_type_.lanes : block_;
    tiles(builder, box[dim::channel], together, [&](const Span& filters) {
      const Box part = box.with(dim::channel, filters);
      const Transform transform(builder, target_, out_type_, patches_.vertical().output, patches_.horizontal().output,
                                memory.half_way);
      patches_.for_each(builder, part, out_type_, [&](const Lanes& patch, const Index& number) {
        const auto put = [&](const Index& row, const Index& column, const std::function<Value(const Point&)>& sum) {
          const Lanes lanes{moved(moved(patch.first, dim::height, row), dim::width, column), dim::channel, patch.count};
          builder.guard(lanes.first[dim::height], {.max = conv_.y.extents[dim::height] - 1}, [&] {
            builder.guard(lanes.first[dim::width], {.max = conv_.y.extents[dim::width] - 1},
                          [&] { output.put(part, {{sum(lanes.first), lanes}}); });
          });
        };
        const auto source = [&](int row, const Index& column) {
          return builder.load(out_type_, memory.products.at(column + row * patches_.horizontal().points(), number,
                                                            patch.first[dim::channel] - box.origin[dim::channel]));
        };
        const auto transform_back = [&] {
          transform(source, [&](const Index& row, int column, Value value) {
            put(row, column, [&](const Point&) { return value * (1 / filter_scale()); });
          });
        };
        const auto take_plain_sums = [&] {
          const auto load = [&](const Point& at) {
            return builder.load(out_type_, plain_sums.placed_at(box.origin).at(at));
          };
          builder.loop(patches_.down, [&](const Index& row) {
            builder.loop(patches_.across, [&](const Index& column) { put(row, column, load); });
          });
        };
        builder.guard(guard.suspects(number, number), {.max = 0}, transform_back, take_plain_sums);
      });
      output.flush(part);
    });
  }
};

}  // namespace

void Winograd::build(const Site& site) const { Writer(*this).write(site); }

constinit const Variant winograd = Variant::of<Winograd>("winograd");

}  // namespace cj::conv
