// x with few channels, whose phases would each fill a fraction of a vector and read all of y, or with too many phases
// for each to have code. Here they are the filters of one forward convolution, and a last stage interleaves them. Zeros
// stand for the taps that a phase lacks.
#include <fmt/ranges.h>

#include "templates/conv/solvers/solvers.h"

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
  constexpr double many_phases = 256;
  constexpr double most_bytes = 0x1p27;  // well within the scratch that a thread keeps
  if (target.is_gpu() || !conv.workload(target).is_ordinary || volume(conv.x.extents) == 0)
    return "it needs a CPU, and sizes that are neither empty nor enormous";
  if (conv.groups > 1 || conv.filter_density < 1) return "it needs one group and a dense filter";
  double phases = 1, pixels = real(conv.x.extents[dim::batch]), weights = real(conv.filters());
  for (int d = first_axis; d < rank; ++d) {
    const Axis &axis = conv.window[d], merged = merged_axis(axis);
    if (axis.dilation > 1 || merged.pad < 0)
      return "it needs no dilation, and less padding than the kernel rounded up to a stride";
    if (conv.math == Math::strict && axis.kernel % axis.stride != 0)
      return "with math=strict, the stride has to divide the kernel";
    phases *= real(axis.stride);
    pixels *= real(merged.output);
    weights *= real(merged.kernel);
  }
  if (phases == 1) return "it needs a stride";
  if (phases < many_phases && conv.channels() * conv.element_bytes() >= target.vector_bytes)
    return "it needs fewer channels than a vector holds, or at least 256 phases";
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
    forward_.later_error_gain = conv.epilogue.error_gain(std::sqrt(real(forward_.channels() * forward_.taps())));
  }

  const Convolution& inner() const { return forward_; }

  void count(const Tally& tally) const {
    if (!whole_.is_filter_constant)
      count_copy(tally.step("merge").times(real(whole_.taps())), whole_.scalar, whole_.w, one_tap(), forward_.w);
    const Layout first = columns(0).y;
    const double elements = volume(whole_.y.extents);
    const Tally copying = tally.step("interleave").times(Price::interleaving).times(rows().largest_share());
    count_copy(copying.times(elements / volume(one_row(first))), whole_.scalar, forward_.y, one_row(first), first);
    copying.meanwhile().fetch(2 * elements * whole_.element_bytes(), whole_.bytes());
  }

  void write(const Memory& given, const Plan::Write& write_forward) const {
    const Memory whole = given.transposed();
    const auto [filter, is_real] = merge_filter(whole.with(whole_, target_));
    Memory memory = whole;
    memory.w = filter.base;
    memory.y = whole.builder.scratch("phases", whole_.scalar, forward_.y.span());
    write_forward(memory);
    if (is_real) redo_without_filler(memory.with(forward_, target_), *is_real, rows().tasks());
    interleave(whole, {&whole.builder, memory.y, forward_.y});
  }

 private:
  Extents one_tap() const { return {whole_.filters(), whole_.channels(), 1, 1, 1}; }

  /// With it comes a filter of one channel that is 1 for each real tap, if there is any filler.
  std::pair<Tensor, std::optional<Tensor>> merge_filter(const Context& context) const {
    Builder& builder = context.builder;
    const std::string arrangement = fmt::format("merged {}", fmt::join(filter_steps_, "x"));
    const Tensor filter{&builder, context.filter_memory(forward_.w.span(), arrangement), forward_.w};
    std::optional<Tensor> is_real;
    if (std::ranges::any_of(forward_.window, &Axis::has_filler)) {
      const Layout layout = dense_layout(Box(forward_.w.extents).with(dim::channel, {}).extents, filters_last);
      is_real = {&builder, context.filter_memory(layout.span(), arrangement), layout};
    }
    builder.stage("merge", context.filter_phase(), 1, [&](const Index&) {
      clear_box(target_, whole_.scalar, filter, Box(forward_.w.extents));
      if (is_real) clear_box(target_, whole_.scalar, *is_real, Box(is_real->layout.extents));
      const Grid taps = grid_of(whole_.w.extents, one_tap(), 1);
      taps.for_each_box(builder, 0, [&](const Grid::Spans& at) {
        const Box tap(at);
        Point place;
        for (int d = first_axis; d < rank; ++d) {
          place[dim::batch].add(builder.modulo(tap.origin[d], whole_.window[d].stride), filter_steps_[d]);
          place[d] = builder.divide(tap.origin[d], whole_.window[d].stride);
        }
        copy_box(target_, whole_.scalar, context.w, tap,
                 Tensor{&builder, filter.at(place), forward_.w}.placed_at(tap.origin));
        if (!is_real) return;
        const Type type = vector_for(target_, whole_.scalar, whole_.filters());
        tiles(builder, {0, whole_.filters()}, type.lanes, [&](const Span& part) {
          builder.store(builder.constant(type, 1), is_real->at(place) + part.begin, part.size);
        });
      });
    });
    return {filter, is_real};
  }

  /// With only those columns of the result that have this remainder by the stride.
  Convolution columns(int64_t remainder) const {
    const Axis& axis = whole_.window[dim::width];
    const int64_t count = ceil_divide(axis.input - remainder, axis.stride);
    Convolution part = whole_;
    if (whole_.y.is_dense() && whole_.y.strides[dim::width] == 1) part.y.owned_step = axis.stride;
    slice_outputs(part, dim::width, axis.stride, count);
    return part;
  }
  static Extents one_row(const Layout& layout) {
    return {1, layout.extents[dim::channel], 1, 1, layout.extents[dim::width]};
  }
  Grid rows() const {
    const Workload load{.least_cycles = volume(whole_.y.extents) / 2};
    return grid_of(whole_.y.extents, one_row(whole_.y), load.task_counts(target_.threads).front());
  }

  void interleave(const Memory& whole, const Tensor& sums) const {
    constexpr int64_t most_unrolled_phases = 16;
    Builder& builder = whole.builder;
    const Axis& across = whole_.window[dim::width];
    rows().drive(builder, "interleave", ir::Phase::run, [&](const Grid::Spans& at) {
      // The first phases may have one column more than the others.
      const int64_t longer = across.input % across.stride, all = std::min(across.stride, across.input);
      for (const auto& [first, end] : {std::pair<int64_t, int64_t>{0, longer}, {longer, all}}) {
        if (first == end) continue;
        const Convolution conv = columns(first);
        const Box row = Box(at).with(dim::width, {0, conv.y.extents[dim::width]});
        const Index start = first;
        repeat(builder, end - first, all <= most_unrolled_phases, [&](const Index& i) {
          const Index remainder = start + i;
          const Tensor source{&builder, sums.at(sum_of(builder, moved(row.origin, dim::width, remainder))), forward_.y};
          whole.from(whole_, {}, {}, moved({}, dim::width, remainder))
              .with(conv, target_)
              .result.finish(target_, conv.scalar, source.placed_at(row.origin), row);
        });
      }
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

  Target target_;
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

Plans merge_phases(const Convolution& conv, const Target& target, const Query& query) {
  if (query.declines(objection(conv, target))) return {};
  return solve_around("merged", Merged(conv, target), target, query);
}

}  // namespace cj::conv
