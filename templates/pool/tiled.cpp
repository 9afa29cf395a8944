#include "templates/pool/tiled.h"

#include "templates/plan/cost.h"
#include "templates/pool/patch.h"

namespace cj::pool {
namespace {

class Writer : Tiled {
 public:
  Writer(const Tiled& plan, const Site& site) : Tiled(plan), site_(site), builder_(site.builder) {}

  void write() const {
    builder_.stage(is_plain_ ? "plain" : "tiled", ir::Phase::run, grid_.tasks(), [&](const Index& task) {
      const PatchWriter patches(pool_, builder_, type_, along_, windows_,
                                [&](int d, bool toward_outputs) { return unrolls(d, toward_outputs); });
      const auto sweep = pool_.is_backward ? backward(patches) : forward(patches);
      grid_.for_each_box(builder_, task, [&](const Grid::Spans& at) { sweep(Box(at[0], at[1], at[2], at[3], at[4])); });
    });
  }

 private:
  using Sweep = std::function<void(const Box&)>;

  Port port(const Tensor& tensor, ir::Scalar scalar, const Extents& box, double accumulate = 0) const {
    return {site_.target,          tensor,    ir::arithmetic_of(scalar), Port::buffer_layout(along_, type_, box),
            stages(tensor.layout), accumulate};
  }
  std::optional<Port> port(const std::optional<Tensor>& tensor, ir::Scalar scalar, const Extents& box) const {
    return tensor ? std::optional(port(*tensor, scalar, box)) : std::nullopt;
  }

  void for_each_patch(const Box& box, int64_t lines, int64_t tile, const Sweep& body) const {
    const auto cut = [&](const Box& part) {
      cj::for_each_patch(builder_, part, along_, lines, tile, choice_.vectors * type_.lanes, body);
    };
    if (!unrolls_columns()) return cut(box);
    tiles(builder_, box[dim::height], lines, [&](const Span& rows) {
      for (int64_t i = 0; i < box.extents[dim::width]; ++i)
        cut(box.with(dim::height, rows).with(dim::width, {box.origin[dim::width] + i}));
    });
  }

  Sweep forward(const PatchWriter& patches) const {
    return [&, x = port(site_.large, pool_.scalar, read_), y = port(site_.small, pool_.scalar, box_, pool_.accumulate),
            marks = port(site_.marks, type_.scalar, box_)](const Box& box) {
      const Tensor inputs = x.read(mapped(builder_, pool_.bins, box, &Bins::input_span));
      patches.find_divisors(box);
      for_each_patch(box, choice_.lines, choice_.tile, [&](const Box& patch) {
        patches.pool(inputs, box, patch, [&](const Fold::Result& result, const Lanes& lanes) {
          y.write(box, result.value, lanes);
          if (marks) marks->write(box, result.mark, lanes);
        });
      });
      y.flush(box);
      if (marks) marks->flush(box);
    };
  }

  Sweep backward(const PatchWriter& patches) const {
    const auto notes =
        has_first_sweep()
            ? std::optional(Port::buffer(builder_, type_.scalar, Port::buffer_layout(along_, type_, windows_)))
            : std::nullopt;
    return [&, notes, x = port(site_.saved_x, pool_.scalar, read_),
            own_x = port(pool_.kind == Kind::norm ? site_.saved_x : std::nullopt, pool_.scalar, box_),
            dy = port(site_.small, pool_.scalar, windows_), marks = port(site_.marks, type_.scalar, windows_),
            dx = port(site_.large, pool_.scalar, box_, pool_.accumulate)](const Box& box) {
      const Box windows = mapped(builder_, pool_.bins, box, &Bins::output_span);
      PatchWriter::Sources sources{.dy = dy.read(windows)};
      if (marks) sources.notes = marks->read(windows);
      if (notes && x) {
        sources.notes = notes->placed_at(windows.origin);
        const Tensor inputs = x->read(mapped(builder_, pool_.bins, windows, &Bins::input_span));
        for_each_patch(windows, 1, 1, [&](const Box& patch) { patches.take_notes(inputs, sources, patch); });
      }
      if (own_x) sources.x = own_x->read(box);
      patches.find_divisors(windows);
      for_each_patch(box, choice_.lines, choice_.tile, [&](const Box& patch) {
        patches.gather(sources, windows, patch,
                       [&](const Fold::Result& result, const Lanes& lanes) { dx.write(box, result.value, lanes); });
      });
      dx.flush(box);
    };
  }

  const Site& site_;
  Builder& builder_;
};

Extents box_of(const Pooling& pool, const Tiled::Choice& choice) {
  const Extents& all = pool.is_backward ? pool.inputs : pool.outputs;
  Extents box{choice.batched ? choice.planes : 1, choice.batched ? 1 : choice.planes, choice.depth,
              round_up(choice.rows, choice.lines), round_up(choice.columns, choice.tile)};
  for (int d = 0; d < rank; ++d) box[d] = std::clamp<int64_t>(all[d], 1, box[d]);
  return box;
}

Extents reach_of(const Pooling& pool, Extents box, int64_t (Bins::*reach)(int64_t) const) {
  for (int d = first_axis; d < rank; ++d) box[d] = (pool.bins[d].*reach)(box[d]);
  return box;
}

class Plain {
 public:
  static constexpr std::array knobs{Knob{"columns"}};
  struct Choice {
    int64_t columns;  // in a box
  };
  static std::vector<Choice> propose(const Pooling&, const Target&) { return {{4096}}; }

  Plain(const Pooling& pool, const Target& target, const Choice& choice)
      : cycles_((8 * volume(pool.outputs) * pool.taps() + 8 * volume(pool.inputs)) / real(target.threads)),
        plan_(pool, target, {0, 1, 1, 1, 1, 1, 1, choice.columns}, true) {}

  Estimate estimate() const { return {cycles_}; }
  void build(const Site& site) const { plan_.build(site); }

 private:
  double cycles_;
  Tiled plan_;
};

}  // namespace

Tiled::Tiled(const Pooling& pool, const Target& target, const Choice& choice, bool is_plain)
    : pool_(pool),
      target_(target),
      choice_(choice),
      is_plain_(is_plain),
      along_(choice.batched ? dim::batch : dim::channel),
      type_(vector_for(target, pool.working_scalar(target), box_of(pool, choice)[along_])),
      box_(box_of(pool, choice)),
      windows_(pool.is_backward ? reach_of(pool, box_, &Bins::output_reach) : box_),
      read_(reach_of(pool, windows_, &Bins::input_reach)),
      grid_(grid_of(pool.is_backward ? pool.inputs : pool.outputs, box_, target.threads)) {}

void Tiled::build(const Site& site) const { Writer(*this, site).write(); }

constinit const Variant plain = Variant::of<Plain>("plain");
constinit const Variant tiled = Variant::of<Tiled>("tiled");

}  // namespace cj::pool
