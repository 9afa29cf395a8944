#include "templates/conv/solvers/solvers.h"

namespace cj::conv {
namespace {

std::vector<const Variant*> variants_for(const Convolution& conv, const Target& target) {
  if (conv.is_integer() && conv.result == Result::x) return {&gather};
  if (conv.is_integer() && conv.channels() > 0 && !target.is_gpu())
    return {&plain, &direct, &depthwise, &integer_winograd, &matrix};
  if (conv.result == Result::x) return {&gather, target.is_gpu() ? &threaded::spread : &spread};
  if (conv.result == Result::w && target.is_gpu()) return {&gradient::plain, &threaded::lanewise, &threaded::gemm};
  if (conv.result == Result::w) return {&gradient::plain, &gradient::direct, &gradient::lanewise, &gradient::winograd};
  if (conv.channels() == 0) return {&fill};
  if (target.is_gpu()) return {&plain, &threaded::direct, &threaded::gemm};
  if (conv.filter_density < 1) return {&plain, &pruned};
  return {&plain, &direct, &planar, &depthwise, &winograd, &matrix};
}

/// The schedules of phases have no name in front, so only their variants tell them from those that take x whole.
Plans solve_unnamed(const Convolution& conv, const Target& target, const Query& query) {
  const std::vector<const Variant*> variants = variants_for(conv, target);
  if (conv.result != Result::x) return choose(simplified(conv, target), variants, target, query);
  const bool is_whole =
      query.schedule && std::ranges::count(variants, variant_name(*query.schedule), &Variant::name) > 0;
  Plans phases = is_whole ? Plans() : split_phases(conv, target, query);
  if (query.schedule && !phases.empty()) return phases;
  Plans best = choose(conv, variants, target, query);
  merge(best, std::move(phases), query);
  return best;
}

struct Solver {
  std::string_view prefix;  // of its schedules
  Result result;            // of the problems that it is asked about
  Plans (*solve)(const Convolution&, const Target&, const Query&);
};
constexpr std::array solvers{
    Solver{"merged/", Result::x, merge_phases},   Solver{"col2im/", Result::x, col2im},
    Solver{"folded/", Result::x, fold_axis},      Solver{"im2col/", Result::w, im2col},
    Solver{"regions/", Result::y, split_regions}, Solver{"regions/", Result::w, split_regions}};

}  // namespace

void Subproblems::add(const Convolution& conv, double copies) {
  const size_t kind = kind_of.emplace_back(std::ranges::find(kinds, conv) - kinds.begin());
  if (kind == kinds.size()) kinds.push_back(conv);
  counts.resize(kinds.size());
  counts[kind] += copies;
}

Plans solve(const Convolution& conv, const Target& target, const Query& query) {
  Plans best = query.schedule ? Plans() : solve_unnamed(conv, target, query);
  for (const Solver& solver : solvers) {
    const auto own = [&](const Query& rest) { return solver.solve(conv, target, rest); };
    if (solver.result == conv.result && !conv.is_integer()) merge(best, ask<Memory>(solver.prefix, query, own), query);
  }
  // Other names may be those of the phases' solvers.
  return best.empty() ? solve_unnamed(conv, target, query) : std::move(best);
}

}  // namespace cj::conv
