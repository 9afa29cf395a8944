#include "templates/conv/sparse/sparse.h"

#include <fmt/ranges.h>

#include "templates/conv/sparse/route.h"
#include "templates/operator/sweep.h"

namespace cj::conv {
namespace {

constexpr int64_t million = 1'000'000;

void write_bias_gradient(const SparseMemory& memory, const Context& dense, const Destination& dbias) {
  Builder& builder = memory.builder;
  const Layout& y = dense.conv.y;
  if (!memory.y) {
    const Sweep sweep{builder, dense.target, dense.conv.scalar, Sweep::usual_elements(dense.target)};
    return sweep.sum(
        "dbias", y, dbias.tensor.layout.extents,
        [&](Type type, const Lanes& lanes) { return dense.y.load(type, lanes); },
        [&](Value total, const Lanes& lanes) { dbias.finish(total, lanes); });
  }
  Grid({{y.extents[dim::channel], 1}}, dense.target.threads)
      .drive(builder, "dbias", ir::Phase::run, [&](const Grid::Spans& at) {
        const Value total = builder.constant({ir::Scalar::f64, 1}, 0);
        memory.y->for_each_entry(Box(y.extents).with(dim::channel, at[0]), [&](const Index&, const Address& value) {
          builder.assign(total, total + builder.load(total.type, value));
        });
        dbias.finish(total, {{0, at[0].begin}, dim::channel, 1});
      });
}

/// Routes round differently, and the number of entries that chooses among them counts later inputs too.
bool must_keep_one_route(const SparseConvolution& sparse) {
  return std::ranges::any_of(sparse.conv.window, &Axis::is_causal);
}

class Routes {
 public:
  static constexpr std::array knobs{Knob{"piece", 1, int64_t{1} << 32}, Knob{"scatter", 0, million},
                                    Knob{"pruned", 0, million}};
  struct Choice {
    int64_t piece;  // in bytes
    // The densities up to which each route serves, in millionths. At 0 there is no such route.
    int64_t scatter, pruned;
  };

  static std::vector<Choice> propose(const SparseConvolution& sparse, const Target& target) {
    std::vector<Choice> choices;
    for (const int64_t piece : {target.l2_bytes / 2, 2 * target.l2_bytes, 8 * target.l2_bytes}) {
      Choice& choice = choices.emplace_back(piece, 0, 0);
      if (!sparse.conv.workload(target).is_ordinary) break;
      const Routes routes(sparse, target, choice);
      const auto dense = [&](double density) { return routes.expanding(1).outline(density).cycles; };
      if (sparse.has_sparse_activations())
        choice.scatter =
            crossing([&](double density) { return routes.scattering().outline(density).cycles - dense(density); });
      if (must_keep_one_route(sparse) && choice.scatter < million) choice.scatter = 0;
      if (sparse.is_w_sparse)
        choice.pruned =
            crossing([&](double density) { return routes.expanding(density).outline(1).cycles - dense(1); });
    }
    return choices;
  }

  Routes(const SparseConvolution& sparse, const Target& target, const Choice& choice)
      : sparse_(sparse), target_(target), choice_(choice) {}

  const char* objection() const {
    if (choice_.scatter > 0 && !sparse_.has_sparse_activations()) return "only a sparse x or dy is scattered";
    if (choice_.scatter % million != 0 && must_keep_one_route(sparse_))
      return "with a causal axis, the entries of x cannot choose the route";
    if (choice_.pruned > 0 && !sparse_.is_w_sparse) return "only a sparse w is pruned";
    if (choice_.scatter + choice_.pruned > 0 && !sparse_.conv.workload(target_).is_ordinary)
      return "empty and enormous sizes are only expanded";
    if (choice_.scatter > 0 && std::isinf(scattering().outline(0).cycles)) return "a sum is too long to be accurate";
    return nullptr;
  }
  void count(const Tally& tally) const {
    tally.include((choice_.scatter == million  ? scattering().outline(1)
                   : choice_.pruned == million ? pruned().outline(1)
                                               : expanding(1).outline(0.5))
                      .cost);
  }

  /// The last route takes all that the others leave.
  std::vector<Outline> parts() const {
    std::vector<Outline> all;
    if (choice_.scatter > 0) all.push_back(scattering().outline(real(choice_.scatter) / million));
    if (choice_.scatter < million && choice_.pruned > 0) all.push_back(pruned().outline(1));
    if (choice_.scatter < million && choice_.pruned < million) all.push_back(expanding(1).outline(0.5));
    for (Outline& route : std::span(all).first(all.size() - 1)) route.repeats = 0;
    return all;
  }

  void build(SparseMemory memory) const {
    if (memory.w) memory.w->marks_absence = true;
    Address weights = memory.w ? memory.w->count() : Address();
    if (memory.w && sparse_.conv.is_filter_constant) std::tie(memory.dense.w, weights) = keep_filter(memory);

    // A route takes what is within its density, and leaves the rest to those that follow.
    std::vector<ir::Gate> open;
    const auto add = [&](const Route& route, const std::optional<ir::Gate>& own) {
      std::vector<ir::Gate> gates = open;
      if (own) gates.push_back(*own);
      const auto write = [&] { memory.builder.with_temporary_memory([&] { route.write(memory); }); };
      for (ir::Stage& stage : memory.builder.stages_of(write)) {
        stage.is_sparse = own.has_value();
        // The activations are not known while a filter is prepared.
        std::ranges::copy_if(gates, std::back_inserter(stage.gates), [&](const ir::Gate& gate) {
          return stage.phase == ir::Phase::run || (memory.w && gate.address.buffer == weights.buffer);
        });
      }
      if (own) open.push_back({own->address, {.min = own->range.max + 1}});
    };
    const auto up_to = [](const Address& count, const Extents& extents, int64_t density) {
      return ir::Gate{count, {0, static_cast<int64_t>(volume(extents) * (real(density) / million))}};
    };
    const std::optional<Csr>& source = sparse_.is_anchored_in_y() ? memory.x : memory.y;
    if (source && choice_.scatter > 0) add(scattering(), up_to(source->count(), source->extents, choice_.scatter));
    if (choice_.scatter < million && choice_.pruned > 0)
      add(pruned(), up_to(weights, sparse_.conv.w.extents, choice_.pruned));
    if (choice_.scatter < million && choice_.pruned < million) add(expanding(1), std::nullopt);
    if (memory.dbias)
      write_bias_gradient(memory, memory.dense.with(sparse_.conv, target_), {*memory.dbias, sparse_.conv.epilogue});
  }

 private:
  /// Where a loss that grows in step with the density passes 0, less a margin for the model's errors.
  static int64_t crossing(const std::function<double(double)>& loss) {
    constexpr double low = 0.01, high = 0.5, margin = 0.8;
    const double at_low = loss(low), slope = (loss(high) - at_low) / (high - low);
    const double density = slope > 0 ? margin * (low - at_low / slope) : at_low < 0 ? 1 : 0;
    return static_cast<int64_t>(std::clamp(density, 0.0, 1.0) * million);
  }

  Route scattering() const { return {sparse_, target_, std::min(choice_.piece, target_.l2_bytes / 2), true}; }
  Route expanding(double filter_density) const { return {sparse_, target_, choice_.piece, false, filter_density}; }
  Route pruned() const { return expanding(real(choice_.pruned) / million / 2); }

  /// Returns the dense filter and the number of its entries, both in `packed`.
  std::pair<Address, Address> keep_filter(const SparseMemory& memory) const {
    Builder& builder = memory.builder;
    const Convolution& conv = sparse_.conv;
    const std::string format = fmt::format("expanded {}, pruned to {}", fmt::join(conv.w.extents, "x"), choice_.pruned);
    const Address count = builder.allocate(memory.dense.packed_argument, "entries", ir::Scalar::i64, 1, format);
    const Address filter =
        builder.allocate(memory.dense.packed_argument, "expanded", conv.scalar, conv.w.span(), format);
    builder.stage("expand", ir::Phase::prepare, 1, [&](const Index&) {
      const Index entries = builder.fetch_trusted(memory.w->count(), {0, conv.w.span()});
      builder.store(builder.number({ir::Scalar::f64, 1}, entries), count);
      memory.w->expand(target_, conv.scalar, Box(conv.w.extents), filter);
    });
    return {filter, count};
  }

  const SparseConvolution& sparse_;
  const Target& target_;
  Choice choice_;
};

constexpr auto routes = cj::Variant<SparseConvolution, SparseMemory>::of<Routes>("sparse");

}  // namespace

cj::Plans<SparseMemory> solve(const SparseConvolution& sparse, const Target& target, const Query& query) {
  return choose(sparse, std::vector{&routes}, target, query);
}

}  // namespace cj::conv
