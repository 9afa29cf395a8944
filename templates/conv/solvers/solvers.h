// The solvers for dense convolutions. One that rewrites the problem calls `solve` for the rest, and so gets every
// variant.
#pragma once

#include "templates/conv/context.h"

namespace cj::conv {

/// Asks all solvers. There is always a plan.
Plans solve(const Convolution& conv, const Target& target, const Query& query);

/// These return nothing if they decline.
Plans split_phases(const Convolution& conv, const Target& target, const Query& query);
Plans merge_phases(const Convolution& conv, const Target& target, const Query& query);
Plans col2im(const Convolution& conv, const Target& target, const Query& query);
Plans col2im_with_threads(const Convolution& conv, const Target& target, const Query& query);
Plans fold_axis(const Convolution& conv, const Target& target, const Query& query);
Plans im2col(const Convolution& conv, const Target& target, const Query& query);
Plans split_regions(const Convolution& conv, const Target& target, const Query& query);

/// The smaller problems of a solver, in order. Those that differ only in where they start are of one kind, and share a
/// plan.
struct Subproblems {
  void add(const Convolution& conv, double copies = 1);

  std::vector<Convolution> kinds;
  std::vector<double> counts;  // by kind
  std::vector<size_t> kind_of;
};

/// The plans of a solver that adds stages around one smaller problem. `Stages` has `inner`, `count` and `write`.
template <class Stages>
Plans solve_around(const std::string& title, const Stages& stages, const Target& target, const Query& query) {
  return wrap<Memory>(title, cost_of(target, [&](const Tally& tally) { stages.count(tally); }),
                      solve(stages.inner(), target, query), [stages](const Memory& memory, const Plan::Write& inner) {
                        memory.builder.with_temporary_memory([&] { stages.write(memory, inner); });
                      });
}

/// y, of a problem that has one. No other solver takes it.
Plans with_prologue(const Convolution& conv, const Target& target, const Query& query);

/// w, and after it the sum of each channel of y, or else of x. The memory has the sums' address as its one operand.
Plans with_bias_gradient(const Convolution& conv, bool of_y, const Target& target, const Query& query);

/// For merged phases. `context` has a convolution of one group and stride 1, whose dense y holds plain sums and whose
/// filters are contiguous. `is_real` is laid out like w with one channel, and is 0 for the filler.
void redo_without_filler(const Context& context, const Tensor& is_real, int64_t tasks);

}  // namespace cj::conv
