// x from y and w. The positions of x with one remainder by the stride are a phase, and each phase is a
// forward convolution of y with some of the taps, flipped. No product meets an inserted zero.
#include <numeric>

#include "templates/conv/solvers/solvers.h"

namespace cj::conv {
namespace {

enum Operand { x, w, y };
using Indices = std::array<Extents, 3>;  // by Operand

/// A forward convolution, and where its tensors start within those of the whole.
struct Phase {
  Convolution conv;
  Indices starts{};
  // On a GPU it stands for a run of phases along each axis, which start in even steps and share their code.
  Extents repeats{1, 1, 1, 1, 1};
  Indices steps{};

  bool absorbs(const Phase& next, int d) {
    Indices step = steps;
    for (const Operand i : {x, w, y}) {
      if (repeats[d] == 1) step[i][d] = next.starts[i][d] - starts[i][d];
      if (next.starts[i][d] != starts[i][d] + repeats[d] * step[i][d]) return false;
    }
    if (next.conv != conv) return false;
    steps = step;
    ++repeats[d];
    return true;
  }

  Point start(Operand operand, const std::vector<Index>& copy) const {
    Point point;
    for (size_t d = 0; d < rank; ++d)
      point[d] = (copy.empty() ? Index() : copy[d] * steps[operand][d]) + starts[operand][d];
    return point;
  }
};

Phase narrowed(Phase phase, int d, int64_t remainder, bool owns_gaps) {
  Convolution& conv = phase.conv;
  const Axis axis = conv.window[d];
  const int64_t outputs = ceil_divide(axis.input - remainder, axis.stride);
  if (owns_gaps && axis.input > axis.stride && conv.y.strides[d] == 1) conv.y.owned_step = axis.stride;
  slice_outputs(conv, d, axis.stride, outputs);
  phase.starts[y][d] = remainder;

  const int64_t common = std::gcd(axis.stride, axis.dilation), tap_step = axis.stride / common;
  int64_t first = 0;
  const int64_t tried = std::min(tap_step, axis.kernel);
  while (first < tried && (remainder + axis.pad - first * axis.dilation) % axis.stride != 0) ++first;
  const int64_t taps = first == tried ? 0 : ceil_divide(axis.kernel - first, tap_step);
  const int64_t dilation = taps > 1 ? axis.dilation / common : 1;
  const int64_t pad = (taps - 1) * dilation - (remainder + axis.pad - first * axis.dilation) / axis.stride;
  const int64_t skipped = std::max<int64_t>(-pad, 0);
  if (taps == 0 || skipped >= axis.output) {
    drop_products(conv);
    return phase;
  }
  conv.window[d] = {axis.output - skipped, outputs, taps, 1, dilation, pad + skipped};
  slice(conv.x, d, 1, axis.output - skipped);
  slice(conv.w, d, tap_step, taps);
  phase.starts[x][d] = skipped;
  phase.starts[w][d] = first;
  return phase;
}

/// None if there are too many.
std::vector<Phase> phases_of(const Convolution& conv, const Target& target) {
  if (!conv.workload(target).is_ordinary) return {};
  const size_t most_phases = target.is_gpu() ? 64 : 512;  // each has code of its own
  constexpr int64_t longest_run = 1024;
  // In a dense tensor only the other phases lie in the gaps, and on a CPU no stage writes two phases.
  const bool owns_gaps = conv.x.is_dense() && !target.is_gpu();
  std::vector<Phase> phases{{transposed(conv)}};
  for (int d = first_axis; d < rank; ++d) {
    std::vector<Phase> finer;
    for (const Phase& phase : phases) {
      const Axis& axis = phase.conv.window[d];
      if (phase.conv.channels() == 0) finer.push_back(phase);
      for (int64_t r = 0; phase.conv.channels() > 0 && r < std::min(axis.stride, axis.input); ++r) {
        const Phase next = narrowed(phase, d, r, owns_gaps);
        if (target.is_gpu() && 0 < r && r < longest_run && finer.back().absorbs(next, d)) continue;
        if (finer.size() >= most_phases) return {};
        finer.push_back(next);
      }
    }
    phases = std::move(finer);
  }
  return phases;
}

}  // namespace

Plans split_phases(const Convolution& conv, const Target& target, const Query& query) {
  const std::vector<Phase> phases = phases_of(conv, target);
  if (phases.empty()) return {};
  Subproblems all;
  double products = 0;
  for (const Phase& phase : phases) {
    all.add(phase.conv, volume(phase.repeats));
    products += volume(phase.repeats) * phase.conv.products();
  }
  // A tensor map starts at one place, and a launch has room for only so many.
  constexpr size_t most_mapped = 12;
  const bool may_have_maps = phases.size() <= most_mapped && std::ranges::all_of(phases, [](const Phase& phase) {
                               return volume(phase.repeats) == 1 || phase.conv.channels() == 0;
                             });
  std::vector<Plans> parts;
  for (const Query& part : query.for_parts(all.kinds.size())) {
    const Convolution& kind = all.kinds[parts.size()];
    double count = all.counts[parts.size()];
    // On a GPU the phases run side by side, each on its share of the multiprocessors.
    Target own = target;
    if (target.is_gpu()) {
      const double all = real(target.gpu.multiprocessors),
                   share = kind.channels() > 0 ? kind.products() / products : 1 / count;
      own.gpu.multiprocessors = static_cast<int64_t>(std::ceil(share * all));
      count *= real(own.gpu.multiprocessors) / all;
      own.gpu.has_warpgroups &= may_have_maps;
    }
    for (Plan& plan : parts.emplace_back(solve(kind, own, part))) plan.repeats = count;
  }
  const auto write = [=, whole = transposed(conv)](const Memory& memory, const std::vector<Plan::Write>& writers) {
    std::vector<Builder::Part> side_by_side;
    for (size_t i = 0; const Phase& phase : phases) {
      const auto write_phase = [&, kind = all.kind_of[i++]](const std::vector<Index>& copy) {
        writers[kind](
            memory.transposed().from(whole, phase.start(x, copy), phase.start(w, copy), phase.start(y, copy)));
      };
      target.is_gpu() ? side_by_side.push_back({{phase.repeats.begin(), phase.repeats.end()}, write_phase})
                      : write_phase({});
    }
    memory.builder.side_by_side(side_by_side);
  };
  return compose<Memory>("phases", {}, parts, write);
}

}  // namespace cj::conv
