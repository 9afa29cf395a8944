// The gradient of max pooling from flat indices, which may name any position of their plane.
#include "templates/copy.h"
#include "templates/cost.h"
#include "templates/pool/port.h"

namespace cj::pool {
namespace {

class Scatter {
 public:
  static constexpr std::array knobs{Knob{"planes", 1, 64}};
  struct Choice {
    int64_t planes;  // whose sums are in scratch together
  };
  static std::vector<Choice> propose(const Pooling&, const Target&) { return {{1}, {16}}; }

  Scatter(const Pooling& pool, const Target& target, const Choice& choice)
      : pool_(pool), target_(target), box_(pool.inputs) {
    box_[dim::batch] = 1;
    box_[dim::channel] = std::min(choice.planes, box_[dim::channel]);
  }

  Estimate estimate() const {
    const int bytes = ir::bytes_of(pool_.scalar);
    const double moving = fetch_cycles(target_, touched_bytes(*pool_.dx, box_, bytes), volume(pool_.inputs) * bytes) +
                          fetch_cycles(target_, 2 * volume(box_) * bytes, 2 * volume(box_) * bytes);
    const double each_box = copy_cycles(target_, pool_.scalar, sums_layout(), box_, *pool_.dx) + moving + 20;
    return {(4 * volume(pool_.outputs) + volume(pool_.inputs) / volume(box_) * each_box) / real(target_.threads)};
  }

  void build(const Site& site) const {
    Builder& builder = site.builder;
    const Grid grid = grid_of(pool_.inputs, box_, target_.threads);
    const Type type{pool_.working_scalar(), 1};
    builder.stage("scatter", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      const Tensor buffer = Port::buffer(builder, type.scalar, sums_layout());
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        const Box box(at[0], at[1], at[2], at[3], at[4]);
        const Tensor sums = buffer.placed_at(box.origin);
        const Layout flat = dense_layout({1, 1, 1, 1, buffer.layout.span()}, channels_first);
        clear_box(target_, type.scalar, {&builder, buffer.base, flat}, Box(flat.extents));
        for_each_window(builder, box, [&](const Point& window) {
          const int64_t plane = box_[dim::depth] * box_[dim::height] * box_[dim::width];
          const Index position = builder.fetch(site.marks->at(window), {-1, plane});
          builder.guard(position, {0, plane - 1}, [&] {
            const Address sum = sums.at({window[dim::batch], window[dim::channel]}) +
                                position * (is_interleaved() ? box_[dim::channel] : 1);
            const Value dy = builder.load(type, site.y->at(window));
            builder.store(dy + builder.load(type, sum), sum);
          });
        });
        copy_box(target_, type.scalar, sums, box, *site.dx, pool_.accumulate);
      });
    });
  }

 private:
  bool is_interleaved() const { return pool_.dx->step(dim::channel) == 1; }
  Layout sums_layout() const { return dense_layout(box_, is_interleaved() ? channels_last : channels_first); }

  void for_each_window(Builder& builder, const Box& box, const std::function<void(const Point&)>& body) const {
    builder.loop(pool_.outputs[dim::depth], [&](const Index& plane) {
      builder.loop(pool_.outputs[dim::height], [&](const Index& row) {
        builder.loop(pool_.outputs[dim::width], [&](const Index& column) {
          tiles(builder, box[dim::channel], 1,
                [&](const Span& channel) { body({box.origin[dim::batch], channel.begin, plane, row, column}); });
        });
      });
    });
  }

  const Pooling& pool_;
  const Target& target_;
  Extents box_;
};

}  // namespace

constinit const Variant scatter = Variant::of<Scatter>("scatter");

}  // namespace cj::pool
