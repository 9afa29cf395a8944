#include "templates/conv/merged.h"

#include <fmt/format.h>

#include "templates/blocks/copy.h"
#include "templates/conv/backward_data.h"
#include "templates/conv/filler.h"
#include "templates/conv/forward.h"
#include "templates/conv/output.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

constexpr Order filters_last{dim::depth, dim::height, dim::width, dim::channel, dim::batch};

// Along an axis, position i of x is output (i + pad) / stride of phase (i + pad) % stride,
// and tap t is tap t / stride of phase t % stride.
int64_t first_output(const Axis& axis) { return axis.pad / axis.stride; }

Axis merged_axis(const Axis& axis) {
  const int64_t taps = ceil_divide(axis.kernel, axis.stride);
  return {.input = axis.output,
          .output = ceil_divide(axis.input + axis.pad, axis.stride) - first_output(axis),
          .kernel = taps,
          .pad = taps - 1 - first_output(axis),
          .has_filler = axis.kernel % axis.stride != 0};
}

const char* objection(const Convolution& conv, const Target& target) {
  constexpr int64_t longest_stride = 16;  // each phase of the width has code of its own
  constexpr double most_bytes = 0x1p27;   // well within the scratch that a thread keeps
  if (target.is_gpu() || !conv.workload(target).is_ordinary || volume(conv.x.extents) == 0)
    return "it needs a CPU, sizes that are neither empty nor enormous, and f32 or f64";
  if (conv.groups > 1 || conv.filter_density < 1 || conv.channels() * conv.element_bytes() >= target.vector_bytes)
    return "it needs one group, a dense filter, and fewer channels than a vector holds";
  double phases = 1, pixels = real(conv.x.extents[dim::batch]), weights = real(conv.filters());
  for (int d = first_axis; d < rank; ++d) {
    const Axis &axis = conv.window[d], merged = merged_axis(axis);
    if (axis.dilation > 1 || axis.stride > longest_stride || merged.pad < 0)
      return "it needs no dilation, strides up to 16, and less padding than the kernel rounded up to a stride";
    if (conv.math == Math::strict && axis.kernel % axis.stride != 0)
      return "with math=strict, the stride has to divide the kernel";
    phases *= real(axis.stride);
    pixels *= real(merged.output);
    weights *= real(merged.kernel);
  }
  if (phases == 1) return "it needs a stride";
  const double bytes = phases * real(conv.channels()) * std::max(pixels, weights) * conv.element_bytes();
  return bytes > most_bytes ? "its sums or its filter would take over 128 MiB" : nullptr;
}

class Merged {
 public:
  Merged(const Convolution& conv, const Target& target) : target_(target), whole_(transposed(conv)) {
    Extents w = whole_.w.extents, sums = whole_.y.extents;
    for (int d = rank - 1; d >= first_axis; --d) {
      const Axis& axis = forward_.window[d] = merged_axis(conv.window[d]);
      filter_steps_[d] = w[dim::batch];
      sums[dim::channel] = w[dim::batch] *= conv.window[d].stride;
      w[d] = axis.kernel;
      sums[d] = axis.output;
    }
    forward_.x = whole_.x;
    forward_.w = dense_layout(w, filters_last);
    forward_.y = dense_layout(sums, whole_.y.step(dim::channel) == 1 ? channels_last : channels_first);
    forward_.later_error_gain = conv.activation.error_gain(std::sqrt(real(forward_.channels() * forward_.taps())));
  }

  std::vector<Candidate> candidates(size_t limit) const {
    std::vector<Candidate> best = forward_candidates(forward_, target_, limit);
    const double around = packing_cycles() + interleaving_cycles();
    for (Candidate& candidate : best) {
      candidate.schedule.insert(0, merged_prefix);
      candidate.cycles += around;
    }
    return best;
  }

  void write(const Site& given, std::string_view schedule) const {
    Builder& builder = given.builder;
    Site whole = given.for_same_memory(whole_);
    std::swap(whole.x.base, whole.y.base);
    const auto [filter, is_real] = merge_filter(whole);
    const Tensor sums{&builder, builder.scratch("phases", whole_.scalar, forward_.y.span()), forward_.y};
    const Site site{
        builder, target_, forward_, whole.x, filter, sums, {}, {}, given.packed_argument, given.needs_plain_sums};
    write_forward(site, schedule);
    if (is_real) redo_without_filler(site, *is_real, rows().tasks());
    interleave(whole, sums);
  }

 private:
  Extents one_tap() const { return {whole_.filters(), whole_.channels(), 1, 1, 1}; }

  double packing_cycles() const {
    if (whole_.is_filter_constant) return 0;
    return real(whole_.taps()) * copy_cycles(target_, whole_.scalar, whole_.w, one_tap(), forward_.w);
  }

  /// With it comes a filter of one channel that is 1 for each real tap, if there is any filler.
  std::pair<Tensor, std::optional<Tensor>> merge_filter(const Site& site) const {
    Builder& builder = site.builder;
    const std::string arrangement = fmt::format("merged {}", fmt::join(filter_steps_, "x"));
    const Tensor filter{&builder, site.filter_memory(forward_.w.span(), arrangement), forward_.w};
    std::optional<Tensor> is_real;
    if (std::ranges::any_of(forward_.window, &Axis::has_filler)) {
      const Layout layout = dense_layout(Box(forward_.w.extents).with(dim::channel, {}).extents, filters_last);
      is_real = {&builder, site.filter_memory(layout.span(), arrangement), layout};
    }
    builder.stage("merge", site.filter_phase(), 1, [&](const Index&) {
      clear_box(target_, whole_.scalar, filter, Box(forward_.w.extents));
      if (is_real) clear_box(target_, whole_.scalar, *is_real, Box(is_real->layout.extents));
      const Grid taps = grid_of(whole_.w.extents, one_tap(), 1);
      taps.for_each_box(builder, 0, [&](const Grid::Spans& at) {
        const Box tap(at[0], at[1], at[2], at[3], at[4]);
        Point place;
        for (int d = first_axis; d < rank; ++d) {
          place[dim::batch].add(builder.modulo(tap.origin[d], whole_.window[d].stride), filter_steps_[d]);
          place[d] = builder.divide(tap.origin[d], whole_.window[d].stride);
        }
        copy_box(target_, whole_.scalar, site.w, tap,
                 Tensor{&builder, filter.at(place), forward_.w}.placed_at(tap.origin));
        if (!is_real) return;
        const Type type = vector_for(target_, whole_.scalar, whole_.filters());
        builder.store(builder.constant(type, 1), is_real->at(place), whole_.filters());
      });
    });
    return {filter, is_real};
  }

  /// With only those columns of the result and the residual that have this remainder by the stride.
  Convolution columns(int64_t remainder) const {
    const Axis& axis = whole_.window[dim::width];
    const int64_t count = ceil_divide(axis.input - remainder, axis.stride);
    Convolution part = whole_;
    if (whole_.y.is_dense() && whole_.y.strides[dim::width] == 1) part.y.owned_step = axis.stride;
    slice(part.y, dim::width, remainder, axis.stride, count);
    if (part.residual) slice(*part.residual, dim::width, remainder, axis.stride, count);
    return part;
  }
  static Extents one_row(const Layout& layout) {
    return {1, layout.extents[dim::channel], 1, 1, layout.extents[dim::width]};
  }
  Grid rows() const {
    const Workload load{.least_cycles = volume(whole_.y.extents) / 2};
    return grid_of(whole_.y.extents, one_row(whole_.y), load.task_counts(target_.threads).front());
  }

  double interleaving_cycles() const {
    const Layout first = columns(0).y;
    const double elements = volume(whole_.y.extents), bytes = elements * whole_.element_bytes();
    const double copying =
        elements / volume(one_row(first)) * copy_cycles(target_, whole_.scalar, forward_.y, one_row(first), first);
    return 1.6 * rows().largest_share() * overlapped(copying, fetch_cycles(target_, 2 * bytes, whole_.bytes()));
  }

  void interleave(const Site& site, const Tensor& sums) const {
    Builder& builder = site.builder;
    const Axis& across = whole_.window[dim::width];
    const Grid grid = rows();
    builder.stage("interleave", ir::Phase::run, grid.tasks(), [&](const Index& task) {
      grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
        for (int64_t remainder = 0; remainder < std::min(across.stride, across.input); ++remainder) {
          const Convolution conv = columns(remainder);
          Site part = site.for_same_memory(conv);
          const auto skip = [&](Tensor& tensor, const Layout& all) {
            tensor.base = tensor.base + remainder * all.strides[dim::width];
          };
          skip(part.y, site.y.layout);
          if (part.residual && site.residual) skip(*part.residual, site.residual->layout);
          const Box row(at[0], at[1], at[2], at[3], {0, conv.y.extents[dim::width]});
          const Tensor source{&builder, sums.at(sum_of(builder, moved(row.origin, dim::width, remainder))), forward_.y};
          read_box(target_, conv.scalar, source.placed_at(row.origin), row, conv.y,
                   [&](Value sum, const Lanes& lanes) { finish(part, sum, lanes); });
        }
      });
    });
  }

  /// Where the forward convolution leaves an element of the result.
  Point sum_of(Builder& builder, Point point) const {
    for (int d = first_axis; d < rank; ++d) {
      const Axis& axis = whole_.window[d];
      const Index padded = point[d] + axis.pad % axis.stride;
      point[dim::channel].add(builder.modulo(padded, axis.stride), filter_steps_[d]);
      point[d] = builder.divide(padded, axis.stride);
    }
    return point;
  }

  const Target& target_;
  Convolution whole_;  // its y is the result
  Convolution forward_{.axes = whole_.axes,
                       .stored = whole_.stored,
                       .scalar = whole_.scalar,
                       .math = whole_.math,
                       .is_filter_constant = whole_.is_filter_constant,
                       .is_flipped = true};
  Extents filter_steps_{};  // from each phase to the next
};

}  // namespace

std::vector<Candidate> merged_candidates(const Convolution& conv, const Target& target, size_t limit) {
  return objection(conv, target) ? std::vector<Candidate>() : Merged(conv, target).candidates(limit);
}

void write_merged(const Site& site, std::string_view schedule) {
  if (const char* reason = objection(site.conv, site.target))
    fail(Fault::invalid, "it does not suit this problem: {}", reason);
  site.builder.with_temporary_memory(
      [&] { Merged(site.conv, site.target).write(site, schedule.substr(merged_prefix.size())); });
}

}  // namespace cj::conv
