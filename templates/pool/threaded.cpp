// Pooling on a GPU. A thread has a patch of the result, or a team has one large window. The backward pass
// gathers, so each element is written once.
#include <bit>
#include <numeric>

#include "templates/gpu/cost.h"
#include "templates/pool/patch.h"

namespace cj::pool {
namespace {

class Patches {
 public:
  static constexpr std::array knobs{Knob{"lanes", 1, 8}, Knob{"lines", 1, 4}, Knob{"tile", 1, 4},
                                    Knob{"team", 1, gpu::task_threads}};
  struct Choice {
    int64_t lanes;        // channels
    int64_t lines, tile;  // rows and columns of a patch
    int64_t team;         // threads that share a window of x
  };

  static std::vector<Choice> propose(const Pooling& pool, const Target&) {
    const Layout& written = pool.is_backward ? pool.large : pool.small;
    const int64_t widest = std::gcd<int64_t>(pool.inputs[dim::channel], gpu::most_lanes(pool.scalar));
    const auto least = [&](int d) {
      return pool.is_backward && pool.bins[d].unrolls(true) ? pool.bins[d].axis.stride : 1;
    };
    const int64_t lines = least(dim::height), tile = least(dim::width);
    std::vector<Choice> choices;
    for (const int64_t lanes : {widest, written.step(dim::channel) == 1 ? widest : 1}) {
      for (const int64_t team : {1, 8, 32, 256}) {
        if (real(team) <= std::max(pool.taps() / 2, 1.0)) choices.push_back({lanes, 1, 1, team});
      }
      choices.insert(choices.end(),
                     {{lanes, lines, 1, 1}, {lanes, lines, tile, 1}, {lanes, 2, 1, 1}, {lanes, 2, 2, 1}});
    }
    return choices;
  }

  Patches(const Pooling& pool, const Target& target, const Choice& choice, bool is_plain = false)
      : pool_(pool),
        gpu_(target.gpu),
        choice_(choice),
        is_plain_(is_plain),
        type_{pool.working_scalar(target), static_cast<int>(choice.lanes)} {}

  const char* objection() const {
    if (std::gcd<int64_t>(pool_.inputs[dim::channel], gpu::most_lanes(pool_.scalar)) % choice_.lanes != 0)
      return "the lanes do not divide the channels";
    if (!is_power_of_two(choice_.team)) return "a team is a power of two";
    if (choice_.team > 1 && pool_.is_backward && !pool_.saved_x) return "this pass reads no window of x";
    for (const auto& [d, size] : {std::pair{dim::height, choice_.lines}, {dim::width, choice_.tile}}) {
      if (size > 1 && (!unrolls(d, pool_.is_backward) || (choice_.team > 1 && !pool_.is_backward)))
        return "these windows cannot share a patch";
    }
    if (choice_.lanes * choice_.lines * choice_.tile * ir::bytes_of(type_.scalar) > 128)
      return "the patch does not fit the registers";
    return nullptr;
  }
  void count(const Tally& tally) const {
    gpu::count(tally, demand(pool_.is_backward, choice_.lines, choice_.tile, pool_.is_backward ? 1 : choice_.team));
    if (pool_.saved_x) gpu::count(tally, demand(false, 1, 1, choice_.team));
  }

  void build(const Tensors& tensors) const {
    const Extents patch{1, choice_.lanes, 1, choice_.lines, choice_.tile};
    if (!pool_.is_backward) {
      return sweep(tensors, "pool", pool_.small, patch, choice_.team, [&](const PatchWriter& writer, const Box& box) {
        writer.pool(tensors.large, box, box, [&](const Fold::Result& result, const Lanes& lanes) {
          tensors.small.update(result.value, lanes, pool_.accumulate);
          if (tensors.marks) tensors.marks->store(result.mark, lanes);
        });
      });
    }
    PatchWriter::Sources sources{tensors.small, tensors.marks.value_or(Tensor{}), tensors.saved_x.value_or(Tensor{})};
    if (tensors.saved_x) {
      const Layout layout =
          dense_layout(pool_.outputs, pool_.large.step(dim::channel) == 1 ? channels_last : channels_first);
      const ir::Scalar scalar = pool_.kind == Kind::max && pool_.taps() <= 256 ? ir::Scalar::u8 : type_.scalar;
      sources.notes = {&tensors.builder, tensors.builder.scratch("notes", scalar, layout.span()), layout};
      sweep(tensors, "take_notes", layout, {1, choice_.lanes, 1, 1, 1}, choice_.team,
            [&](const PatchWriter& writer, const Box& box) { writer.take_notes(sources.x, sources, box); });
    }
    sweep(tensors, "gather", pool_.large, patch, 1, [&](const PatchWriter& writer, const Box& box) {
      writer.gather(sources, box, box, [&](const Fold::Result& result, const Lanes& lanes) {
        tensors.large.update(result.value, lanes, pool_.accumulate);
      });
    });
  }

 private:
  const Layout& x() const { return pool_.saved_x ? *pool_.saved_x : pool_.large; }
  bool is_planar() const { return x().fastest(pool_.inputs) >= first_axis; }

  bool unrolls(int d, bool toward_outputs) const {
    const Bins& bins = pool_.bins[d];
    if (is_plain_ || pool_.is_scaled() || d == dim::depth || !bins.unrolls(toward_outputs)) return false;
    return toward_outputs ? (d == dim::height ? choice_.lines : choice_.tile) % bins.axis.stride == 0
                          : choice_.team == 1;
  }

  void sweep(const Tensors& tensors, const char* name, const Layout& written, const Extents& patch, int64_t members,
             const std::function<void(const PatchWriter&, const Box&)>& body) const {
    const gpu::Patchwork patches(written, patch);
    gpu::for_each_item(tensors.builder, name, ir::Phase::run, patches.count(), {members, is_planar()},
                       [&](const Index& item, const gpu::Team& team) {
                         const PatchWriter writer(pool_, team, type_, [&](int d, bool toward_outputs) {
                           return unrolls(d, toward_outputs);
                         });
                         patches.visit(tensors.builder, item, [&](const Box& box) { body(writer, box); });
                       });
  }

  gpu::Demand demand(bool toward_outputs, int64_t lines, int64_t tile, int64_t members) const {
    const Extents patch{1, choice_.lanes, 1, lines, tile};
    double loads = 1, uses = 1, steps = 1;
    for (int d = first_axis; d < rank; ++d) {
      const Bins& bins = pool_.bins[d];
      const double each = real(toward_outputs ? bins.overlap() : std::min(bins.axis.kernel, bins.axis.input));
      loads *= std::min(each * real(patch[d]),
                        real(toward_outputs ? bins.output_reach(patch[d]) : bins.input_reach(patch[d])));
      uses *= toward_outputs && unrolls(d, true) ? real(bins.axis.kernel * patch[d]) / real(bins.axis.stride)
                                                 : each * real(patch[d]);
      steps *= unrolls(d, toward_outputs) ? 1 : each;
    }
    const double bytes = ir::bytes_of(pool_.scalar), lanes = real(choice_.lanes), team = real(members),
                 results = real(lines * tile);
    const auto sectors = [&](const Layout& layout, double columns_apart) {
      const int fastest = layout.fastest(layout.extents);
      const double apart = fastest == dim::channel ? lanes : fastest == dim::width ? columns_apart : 1;
      const double pieces = lanes / real(gpu::run_along(layout, dim::channel, choice_.lanes));
      return pieces * gpu::sector_bytes(lanes / pieces * bytes, apart * real(layout.step(fastest)) * bytes);
    };
    const Axis& across = pool_.bins[dim::width].axis;
    const double reading = toward_outputs
                               ? sectors(pool_.small, 1)
                               : sectors(x(), members > 1 ? 1 : real(tile * across.input) / real(across.output));
    const double combining = (pool_.kind == Kind::max ? 3 : 1) * lanes * gpu::slots(gpu_, type_.scalar);
    return {.kind = members > 1 ? Price::gpu_pool_team : Price::gpu_pool,
            .threads = volume(toward_outputs ? pool_.inputs : pool_.outputs) / (lanes * results) * team,
            .instructions = 50 + (uses * combining + 4 * loads + 4 * steps) / team + 12 * std::log2(team),
            .waits = 1 + steps / team / 4,
            .cache_bytes = loads / team * reading / 2 +
                           results * sectors(toward_outputs ? pool_.large : pool_.small, real(tile)) / team,
            .registers = 32 + 2 * choice_.lanes * lines * tile,
            .memory_bytes = (volume(pool_.inputs) + volume(pool_.outputs)) * bytes};
  }

  const Pooling& pool_;
  const Gpu& gpu_;
  Choice choice_;
  bool is_plain_;
  Type type_;
};

/// Single elements, with no unrolling.
struct Plain : Patches {
  static constexpr std::array knobs{Knob{"team", 1, gpu::task_threads}};
  struct Choice {
    int64_t team;
  };
  static std::vector<Choice> propose(const Pooling&, const Target&) { return {{1}}; }

  Plain(const Pooling& pool, const Target& target, const Choice& choice)
      : Patches(pool, target, {1, 1, 1, choice.team}, true) {}
};

}  // namespace

constinit const Variant threaded::plain = Variant::of<Plain>("plain");
constinit const Variant threaded::patches = Variant::of<Patches>("patches");

}  // namespace cj::pool
