// The `col2im` solver on a GPU, for an x with too few channels to fill a tile. One pointwise product gives a window of
// x for each pixel of y, and a thread for each element of x adds up the windows that reach it.
#include "templates/blocks/contraction.h"
#include "templates/conv/solvers/solvers.h"
#include "templates/conv/solvers/unfolded.h"
#include "templates/gpu/cost.h"

namespace cj::conv {
namespace {

/// The most windows that reach one input.
int64_t overlap(const Axis& axis) { return ceil_divide(axis.reach(1), axis.stride); }
double overlap(const Window& window) {
  return real(overlap(window[dim::depth])) * real(overlap(window[dim::height])) * real(overlap(window[dim::width]));
}

class Col2im {
 public:
  explicit Col2im(const Convolution& conv) : conv_(conv), unfolded_(conv, channels_first) {}

  Convolution inner() const { return unfolded_.gradient(); }

  void count(const Tally& tally) const {
    const double elements = volume(conv_.x.extents), terms = overlap(conv_.window);
    const double window_bytes = volume(unfolded_.product.x.extents) * conv_.element_bytes();
    gpu::count(tally, {.kind = Price::gpu_copy,
                       .threads = elements,
                       .instructions = 40 + 6 * terms,
                       .cache_bytes = (terms + 1) * conv_.element_bytes(),
                       .memory_bytes = window_bytes + elements * conv_.stored_bytes()});
  }

  void write(const Memory& whole, const Plan::Write& write_product) const {
    Builder& builder = whole.builder;
    const Layout& layout = unfolded_.product.x;
    const Tensor windows{&builder, builder.scratch("windows", conv_.scalar, layout.span()), layout};
    Memory memory = whole.transposed();
    memory.y = windows.base;
    write_product(memory);
    const Destination result{{&builder, whole.x, conv_.x}, conv_.epilogue, whole.operands};
    gpu::for_each_vector(
        builder, "overlap_add", ir::Phase::run, dense_layout(conv_.x.extents, channels_first), 1,
        [&](const Lanes& element) {
          const auto [group, channel] = gpu::divided(builder, element.first[dim::channel], conv_.channels());
          Point first = element.first;
          first[dim::channel] = group * (conv_.channels() * conv_.taps()) + channel * unfolded_.steps[dim::channel];
          const Value sum = builder.constant({conv_.scalar, 1}, 0);
          add_windows(sum, windows, first, first_axis);
          result.finish(sum, element);
        });
  }

 private:
  /// Along the axes before `d`, `point` names a window. Along the others it still names an element of x.
  void add_windows(Value sum, const Tensor& windows, const Point& point, int d) const {
    constexpr double most_unrolled = 32;
    Builder& builder = *sum.builder;
    if (d == rank) return builder.assign(sum, sum + windows.load_or(0, sum.type, {point, dim::width, 1}));
    const Axis& axis = conv_.window[d];
    const auto [last, remainder] = gpu::divided(builder, point[d] + axis.pad, axis.stride);
    repeat(builder, overlap(axis), overlap(conv_.window) <= most_unrolled, [&](const Index& back) {
      const auto [tap, gap] = gpu::divided(builder, remainder + back * axis.stride, axis.dilation);
      Point next = moved(point, dim::channel, tap * unfolded_.steps[d]);
      next[d] = last - back;
      builder.guard(std::array{ir::Condition{tap, {.max = axis.kernel - 1}}, ir::Condition{gap, {0, 0}}},
                    [&] { add_windows(sum, windows, next, d + 1); });
    });
  }

  Convolution conv_;
  Unfolded unfolded_;
};

const char* objection(const Convolution& conv, const Target& target) {
  if (const char* reason = Unfolded::objection(conv, target)) return reason;
  const double terms = real(conv.filters()) + overlap(conv.window);
  return terms > real(most_terms_in_part(conv.scalar)) || !conv.is_accurate(std::llround(terms))
             ? "a sum is too long to be accurate"
             : nullptr;
}

}  // namespace

Plans col2im_with_threads(const Convolution& conv, const Target& target, const Query& query) {
  constexpr int64_t narrowest_tile = 32;
  constexpr double pooled_bytes = 0x1p29;
  const bool is_promising = 2 * conv.channels() <= narrowest_tile && conv.filters() > 1 &&
                            conv.products() / real(conv.filters()) * conv.element_bytes() <= pooled_bytes;
  if (query.declines(objection(conv, target)) || (!query.schedule && !is_promising)) return {};
  return solve_around("col2im", Col2im(conv), target, query);
}

}  // namespace cj::conv
