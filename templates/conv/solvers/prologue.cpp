// A GPU's variants can apply a prologue as they read x. For all others a stage first maps x into scratch.
#include "templates/conv/solvers/solvers.h"
#include "templates/conv/winograd/screen.h"
#include "templates/gpu/cost.h"
#include "templates/operator/sweep.h"

namespace cj::conv {
namespace {

Plans map_first(const Convolution& conv, const Target& target, const Query& query) {
  Convolution inner = conv;
  inner.prologue = {};
  inner.x = dense_like(conv.x, conv.x.extents);
  // On a CPU all plans have this stage, so it need not be counted.
  const Cost cost = cost_of(target, [&](const Tally& tally) {
    constexpr int vector_bytes = 16;
    if (target.is_gpu())
      gpu::count_copy(tally, volume(conv.x.extents) * conv.stored_bytes() / vector_bytes, vector_bytes, vector_bytes);
  });
  const auto write = [=](Memory memory, const Plan::Write& rest) {
    Builder& builder = memory.builder;
    const Context context = memory.with(conv, target);
    const Tensor mapped{&builder, builder.scratch("mapped", conv.stored, inner.x.span()), inner.x};
    Sweep{builder, target, conv.scalar, Sweep::usual_elements(target)}.map(
        "prologue", inner.x, [&](Type type, const Lanes& lanes) { mapped.store(context.input(type, lanes), lanes); });
    memory.x = mapped.base;
    memory.prologue_operands.clear();
    rest(memory);
  };
  return wrap<Memory>("mapped", cost, screened(inner, target, solve(inner, target, query)), write);
}

}  // namespace

Plans with_prologue(const Convolution& conv, const Target& target, const Query& query) {
  Plans best = ask<Memory>("mapped/", query, [&](const Query& rest) { return map_first(conv, target, rest); });
  if (query.schedule && !best.empty()) return best;
  if (target.is_gpu() && conv.workload(target).is_ordinary)
    merge(best, choose(simplified(conv, target), std::vector{&threaded::direct, &threaded::gemm}, target, query),
          query);
  if (best.empty()) query.declines("with a prologue it starts with mapped/");
  return best;
}

}  // namespace cj::conv
