#include "templates/conv/backward_data.h"

#include <numeric>

#include "templates/conv/forward.h"
#include "templates/cost.h"

namespace cj::conv {
namespace {

/// A forward convolution, and where its tensors start within those of the whole.
struct Phase {
  Convolution conv;
  int64_t x = 0, w = 0, y = 0, residual = 0;
};

/// Keeps `count` indices along a dimension, and returns the offset of the first.
int64_t slice(Layout& layout, int d, int64_t first, int64_t step, int64_t count) {
  const int64_t offset = first * layout.strides[d];
  layout.extents[d] = count;
  layout.strides[d] = count > 1 ? layout.strides[d] * step : 0;
  return offset;
}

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
  phase.y += slice(conv.y, d, remainder, axis.stride, outputs);
  if (conv.residual) phase.residual += slice(*conv.residual, d, remainder, axis.stride, outputs);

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
  phase.x += slice(conv.x, d, skipped, 1, axis.output - skipped);
  phase.w += slice(conv.w, d, first, tap_step, taps);
  return phase;
}

/// None if there are too many.
std::vector<Phase> phases_of(const Convolution& conv, const Target& target) {
  if (!conv.workload(target).is_ordinary) return {};
  const size_t most_phases = target.is_gpu() ? 64 : 512;  // each has code of its own
  // In a dense tensor only the other phases lie in the gaps, and on a CPU no stage writes two phases.
  const bool owns_gaps = conv.x.is_dense() && !target.is_gpu();
  std::vector<Phase> phases{{transposed(conv)}};
  for (int d = first_axis; d < rank; ++d) {
    std::vector<Phase> finer;
    for (const Phase& phase : phases) {
      const Axis& axis = phase.conv.window[d];
      if (phase.conv.channels() == 0) finer.push_back(phase);
      for (int64_t r = 0; phase.conv.channels() > 0 && r < std::min(axis.stride, axis.input); ++r) {
        if (finer.size() >= most_phases) return {};
        finer.push_back(narrowed(phase, d, r, owns_gaps));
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
  for (const Convolution& kind : distinct(phases)) {
    for (Candidate& candidate : parts.emplace_back(forward_candidates(kind, target, limit))) {
      candidate.cycles *= real(std::ranges::count(phases, kind, &Phase::conv));
    }
  }
  std::vector<Candidate> best = whole_menu(conv, target).candidates(target, limit);
  if (!parts.empty()) std::ranges::move(joined_candidates(parts), std::back_inserter(best));
  std::ranges::stable_sort(best, {}, &Candidate::cycles);
  best.resize(std::min(limit, best.size()));
  return best;
}

void write_backward_data(const Site& site, std::string_view schedule) {
  const Menu whole = whole_menu(site.conv, site.target);
  if (whole.offers(schedule)) return whole.build(site, schedule);
  const std::vector<Phase> phases = phases_of(site.conv, site.target);
  if (phases.empty()) return whole.build(site, schedule);
  const std::vector<Convolution> kinds = distinct(phases);
  const std::vector<std::string_view> parts = schedule_parts(schedule, kinds.size());
  for (const Phase& phase : phases) {
    Site part = site.for_same_memory(phase.conv);
    part.x.base = site.y.base + phase.x;
    part.w.base = site.w.base + phase.w;
    part.y.base = site.x.base + phase.y;
    if (part.residual) part.residual->base.offset.add(phase.residual);
    write_forward(part, parts[std::ranges::find(kinds, phase.conv) - kinds.begin()]);
  }
}

}  // namespace cj::conv
