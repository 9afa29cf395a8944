#include "templates/pool/tiled.h"

#include "templates/pool/patch.h"

namespace cj::pool {
namespace {

class Writer : Tiled {
 public:
  Writer(const Tiled& plan, const Tensors& tensors) : Tiled(plan), tensors_(tensors), builder_(tensors.builder) {}

  void write() const {
    grid_.drive(builder_, is_plain_ ? "plain" : "tiled", ir::Phase::run, [&] {
      const PatchWriter patches(pool_, builder_, type_, along_, windows_,
                                [&](int d, bool toward_outputs) { return unrolls(d, toward_outputs); });
      return
          [sweep = pool_.is_backward ? backward(patches) : forward(patches)](const Grid::Spans& at) { sweep(Box(at)); };
    });
  }

 private:
  using Sweep = std::function<void(const Box&)>;

  /// Null without a tensor. A buffer holds elements of type `scalar`.
  Source::Read source(const std::optional<Tensor>& tensor, ir::Scalar scalar, const Extents& box) const {
    if (!tensor) return nullptr;
    return Source(tensor->layout, {ir::arithmetic_of(scalar), type_.lanes}, along_, box, stages(tensor->layout))
        .open(target_, *tensor);
  }
  Sink::Writer sink(const std::optional<Tensor>& tensor, ir::Scalar scalar, double accumulate) const {
    if (!tensor) return {};
    return Sink{{ir::arithmetic_of(scalar), type_.lanes}, along_, box_, stages(tensor->layout)}.open(
        target_, {*tensor, Epilogue().accumulate(accumulate)});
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
    return [this, patches, x = source(tensors_.large, pool_.scalar, read_),
            y = sink(tensors_.small, pool_.scalar, pool_.accumulate),
            marks = sink(tensors_.marks, type_.scalar, 0)](const Box& box) {
      const Tensor inputs = x(mapped(builder_, pool_.bins, box, &Bins::input_span));
      patches.find_divisors(box);
      for_each_patch(box, choice_.lines, choice_.tile, [&](const Box& patch) {
        patches.pool(inputs, box, patch, [&](const Fold::Result& result, const Lanes& lanes) {
          y.put(box, {{result.value, lanes}}, 0);
          if (marks.put) marks.put(box, {{result.mark, lanes}}, 0);
        });
      });
      y.flush(box);
      if (marks.flush) marks.flush(box);
    };
  }

  Sweep backward(const PatchWriter& patches) const {
    const Tensor notes = has_first_sweep()
                             ? task_buffer(builder_, "notes", type_.scalar, buffer_layout(type_, along_, windows_))
                             : Tensor();
    return [this, patches, notes, x = source(tensors_.saved_x, pool_.scalar, read_),
            own_x = source(pool_.kind == Kind::norm ? tensors_.saved_x : std::nullopt, pool_.scalar, box_),
            dy = source(tensors_.small, pool_.scalar, windows_), marks = source(tensors_.marks, type_.scalar, windows_),
            dx = sink(tensors_.large, pool_.scalar, pool_.accumulate)](const Box& box) {
      const Box windows = mapped(builder_, pool_.bins, box, &Bins::output_span);
      PatchWriter::Sources sources{.dy = dy(windows)};
      if (marks) sources.notes = marks(windows);
      if (has_first_sweep()) {
        sources.notes = notes.placed_at(windows.origin);
        const Tensor inputs = x(mapped(builder_, pool_.bins, windows, &Bins::input_span));
        for_each_patch(windows, 1, 1, [&](const Box& patch) { patches.take_notes(inputs, sources, patch); });
      }
      if (own_x) sources.x = own_x(box);
      patches.find_divisors(windows);
      for_each_patch(box, choice_.lines, choice_.tile, [&](const Box& patch) {
        patches.gather(sources, windows, patch, [&](const Fold::Result& result, const Lanes& lanes) {
          dx.put(box, {{result.value, lanes}}, 0);
        });
      });
      dx.flush(box);
    };
  }

  const Tensors& tensors_;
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

struct Plain : private Tiled {
  using Tiled::build;
  static constexpr std::array knobs{Knob{"columns"}};
  struct Choice {
    int64_t columns;  // in a box
  };
  static std::vector<Choice> propose(const Pooling&, const Target&) { return {{4096}}; }

  Plain(const Pooling& pool, const Target& target, const Choice& choice)
      : Tiled(pool, target, {0, 1, 1, 1, 1, 1, 1, choice.columns}, true) {}

  static const char* objection() { return nullptr; }
  void count(const Tally& tally) const {
    // Each box finds again the maxima or the norms of all its windows.
    const double windows = has_first_sweep() ? real(grid_.boxes()) * volume(windows_) : volume(pool_.outputs);
    tally.add(Price::pool_scalar, (windows * pool_.taps() + volume(pool_.inputs)) / real(target_.threads));
  }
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

void Tiled::build(const Tensors& tensors) const { Writer(*this, tensors).write(); }

constinit const Variant plain = Variant::of<Plain>("plain");
constinit const Variant tiled = Variant::of<Tiled>("tiled");

}  // namespace cj::pool
