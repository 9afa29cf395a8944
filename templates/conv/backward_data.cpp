#include "templates/conv/backward_data.h"

#include <numeric>

#include "templates/conv/forward.h"
#include "templates/conv/merged.h"
#include "templates/conv/winograd/screen.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

enum Operand { x, w, y, residual };
using Offsets = std::array<int64_t, 4>;  // by Operand

/// A forward convolution, and where its tensors start within those of the whole.
struct Phase {
  Convolution conv;
  Offsets starts{};
  // On a GPU it stands for a run of phases along each axis, which start in even steps and share their code.
  Extents repeats{1, 1, 1, 1, 1};
  std::array<Offsets, rank> steps{};

  bool absorbs(const Phase& next, int d) {
    Offsets step = steps[d];
    for (size_t i = 0; i < step.size(); ++i) {
      if (repeats[d] == 1) step[i] = next.starts[i] - starts[i];
      if (next.starts[i] != starts[i] + repeats[d] * step[i]) return false;
    }
    if (next.conv != conv) return false;
    steps[d] = step;
    ++repeats[d];
    return true;
  }
};

/// Makes it a convolution with no channels, which leaves the rest of its axes whole.
void drop_products(Convolution& conv) {
  conv.x = conv.y;
  conv.x.extents[dim::channel] = conv.w.extents[dim::channel] = 0;
  for (int d = first_axis; d < rank; ++d) {
    conv.window[d] = {.input = conv.y.extents[d], .output = conv.y.extents[d]};
    conv.w.extents[d] = 1;
  }
}

Phase narrowed(Phase phase, int d, int64_t remainder, bool owns_gaps) {
  Convolution& conv = phase.conv;
  const Axis axis = conv.window[d];
  const int64_t outputs = ceil_divide(axis.input - remainder, axis.stride);
  if (owns_gaps && axis.input > axis.stride && conv.y.strides[d] == 1) conv.y.owned_step = axis.stride;
  phase.starts[y] += slice(conv.y, d, remainder, axis.stride, outputs);
  if (conv.residual) phase.starts[residual] += slice(*conv.residual, d, remainder, axis.stride, outputs);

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
  phase.starts[x] += slice(conv.x, d, skipped, 1, axis.output - skipped);
  phase.starts[w] += slice(conv.w, d, first, tap_step, taps);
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

/// The variants that take all phases at once.
Menu whole_menu(const Convolution& conv, const Target& target) {
  return target.is_gpu() ? Menu(conv, {&gather, &threaded::spread}) : Menu(conv, {&gather, &spread});
}

/// Phases that differ only in where they start share a part of the schedule.
std::vector<Convolution> distinct(const std::vector<Phase>& phases) {
  std::vector<Convolution> kinds;
  for (const Phase& phase : phases) {
    if (std::ranges::count(kinds, phase.conv) == 0) kinds.push_back(phase.conv);
  }
  return kinds;
}

}  // namespace

int64_t slice(Layout& layout, int d, int64_t first, int64_t step, int64_t count) {
  const int64_t offset = first * layout.strides[d];
  layout.extents[d] = count;
  layout.strides[d] = count > 1 ? layout.strides[d] * step : 0;
  return offset;
}

Convolution transposed(const Convolution& conv) {
  Convolution result = conv;
  std::swap(result.x, result.y);
  result.is_flipped = true;
  const int64_t group_stride = conv.filters() * conv.w.strides[dim::batch];
  result.w.extents[dim::batch] = conv.x.extents[dim::channel];
  result.w.extents[dim::channel] = conv.filters();
  result.w.strides[dim::batch] = conv.channels() == 1 ? group_stride : conv.w.strides[dim::channel];
  result.w.strides[dim::channel] = conv.w.strides[dim::batch];
  if (conv.groups > 1) result.group_skew = group_stride - conv.channels() * result.w.strides[dim::batch];
  return result;
}

std::vector<Candidate> backward_data_candidates(const Convolution& conv, const Target& target, size_t limit) {
  const std::vector<Phase> phases = phases_of(conv, target);
  std::vector<std::vector<Candidate>> parts;
  double products = 0;
  for (const Phase& phase : phases) products += volume(phase.repeats) * phase.conv.products();
  for (const Convolution& kind : distinct(phases)) {
    double count = 0;
    for (const Phase& phase : phases) count += phase.conv == kind ? volume(phase.repeats) : 0;
    // On a GPU the phases run side by side, each on its share of the multiprocessors.
    Target own = target;
    if (target.is_gpu()) {
      const double all = real(target.gpu.multiprocessors),
                   share = kind.channels() > 0 ? kind.products() / products : 1 / count;
      own.gpu.multiprocessors = static_cast<int64_t>(std::ceil(share * all));
      count *= real(own.gpu.multiprocessors) / all;
    }
    for (Candidate& candidate : parts.emplace_back(forward_candidates(kind, own, limit))) candidate.cycles *= count;
  }
  std::vector<Candidate> best = whole_menu(conv, target).candidates(target, limit);
  if (!parts.empty()) std::ranges::move(joined_candidates(parts), std::back_inserter(best));
  std::ranges::move(merged_candidates(conv, target, limit), std::back_inserter(best));
  std::ranges::stable_sort(best, {}, &Candidate::cycles);
  best.resize(std::min(limit, best.size()));
  return best;
}

void write_backward_data(const Site& given, std::string_view schedule) {
  const Site site = with_screened_filter(given, schedule);
  if (schedule.starts_with(merged_prefix)) return write_merged(site, schedule);
  const Menu whole = whole_menu(site.conv, site.target);
  if (whole.offers(schedule)) return whole.build(site, schedule);
  const std::vector<Phase> phases = phases_of(site.conv, site.target);
  if (phases.empty()) return whole.build(site, schedule);
  const std::vector<Convolution> kinds = distinct(phases);
  const std::vector<std::string_view> parts = schedule_parts(schedule, kinds.size());
  std::vector<Builder::Part> writers;
  for (const Phase& phase : phases) {
    const auto write = [&](const std::vector<Index>& copy) {
      const auto start = [&](Operand operand) {
        Index offset = phase.starts[operand];
        for (size_t d = 0; d < copy.size(); ++d) offset.add(copy[d], phase.steps[d][operand]);
        return offset;
      };
      Site part = site.for_same_memory(phase.conv);
      part.x.base = site.y.base + start(x);
      part.w.base = site.w.base + start(w);
      part.y.base = site.x.base + start(y);
      if (part.residual) part.residual->base.offset.add(start(residual));
      write_forward(part, parts[std::ranges::find(kinds, phase.conv) - kinds.begin()]);
    };
    site.target.is_gpu() ? writers.push_back({{phase.repeats.begin(), phase.repeats.end()}, write}) : write({});
  }
  site.builder.side_by_side(writers);
}

}  // namespace cj::conv
