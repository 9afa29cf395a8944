// x as one matrix product and an overlap-add. Each pixel of y gives a whole window of x, so the product has no phases
// and meets no padding. That suits long strides, and kernels that span an axis.
#include "templates/blocks/contraction.h"
#include "templates/conv/solvers/solvers.h"
#include "templates/conv/solvers/unfolded.h"

namespace cj::conv {
namespace {

const char* objection(const Convolution& conv, const Target& target) {
  if (const char* reason = Unfolded::objection(conv, target)) return reason;
  double overlap = 1;
  for (const Axis& axis : conv.window)
    overlap *= real(std::min({axis.output, axis.kernel, ceil_divide(axis.reach(1), axis.stride)}));
  const int64_t spare_roundings = (most_roundings(conv.scalar) - most_terms_in_part(conv.scalar)) * 2 / 3;
  return overlap > real(spare_roundings) || !conv.is_accurate(std::llround(overlap)) ? "too many windows overlap"
                                                                                     : nullptr;
}

/// Elsewhere the phases fill their vectors and their rows, or lose too little to be worth much scratch.
bool is_promising(const Convolution& conv, const Target& target) {
  return (conv.channels() * conv.element_bytes() < target.vector_bytes && Unfolded::is_small(conv)) ||
         std::ranges::any_of(conv.window,
                             [](const Axis& axis) { return axis.stride > 2 || axis.output < axis.kernel; });
}

class Col2im {
 public:
  Col2im(const Convolution& conv, const Target& target) : conv_(conv), target_(target) {
    const Unfolded unfolded(conv, is_planar() ? channels_first : channels_last);
    steps_ = unfolded.steps;
    product_ = unfolded.gradient();
    // Then the channels of all groups lie in even steps.
    if (conv.channels() == 1 || steps_[dim::channel] == conv.taps()) steps_[dim::channel] = conv.taps(), groups_ = 1;
  }

  const char* objection() const {
    return volume(sums_layout().extents) > 0x1p22 ? "a row of sums is too long" : nullptr;
  }
  const Convolution& inner() const { return product_; }

  void count(const Tally& tally) const {
    const Tally adding = tally.step("overlap-add").times(grid().largest_share());
    const Layout sums = sums_layout(), part = part_layout();
    const double windows = volume(product_.y.extents), parts = windows / volume(part.extents);
    count_copy(adding.times(parts * 2), conv_.scalar, part, part.extents, spread(sums));
    adding.add(Price::staged_row, parts * real(row()[dim::channel]));
    const Tally rows = adding.times(real(grid().boxes()));
    rows.add(Price::block);
    count_copy(rows, conv_.scalar, sums, sums.extents, sums);
    count_copy(rows, conv_.scalar, sums, row(), conv_.x);
    const double bytes = (windows + volume(conv_.x.extents)) * conv_.element_bytes();
    adding.meanwhile().in_runs(part, part.extents, conv_.element_bytes()).fetch(bytes, bytes);
    if (grid().tasks() > 1) tally.step("fork").add(Price::fork);
  }

  void write(const Memory& whole, const Plan::Write& write_product) const {
    Builder& builder = whole.builder;
    Memory memory = whole.transposed();
    memory.y = builder.scratch("windows", conv_.scalar, product_.y.span());
    write_product(memory);
    const Destination result = whole.with(conv_, target_).result;
    grid().drive(builder, "overlap_add", ir::Phase::run, [&] {
      return [&, buffer = task_buffer(builder, "row", conv_.scalar, sums_layout())](const Grid::Spans& at) {
        const Box row = Box(at).with(dim::channel, {at[rank].begin * channels() + at[1].begin, at[1].size});
        const Tensor sums = buffer.placed_at(moved(row.origin, dim::width, -margin()));
        clear_box(target_, conv_.scalar, buffer, Box(buffer.layout.extents));
        for_each_window_row(builder, row, [&](Point window) {
          window[dim::channel]
              .add(at[rank].begin, conv_.channels() * conv_.taps())
              .add(at[1].begin, steps_[dim::channel]);
          add_row({&builder, Tensor{&builder, memory.y, product_.y}.at(window), product_.y}, sums, row);
        });
        result.finish(target_, conv_.scalar, sums, row);
      };
    });
  }

 private:
  const Axis& across() const { return conv_.window[dim::width]; }
  /// Whether each tap is added to a whole row at once, and not each window.
  bool is_planar() const {
    constexpr int64_t longest_row = 1 << 12;
    return conv_.x.step(dim::width) == 1 && across().stride == 1 && across().kernel < across().output &&
           across().output <= longest_row;
  }
  int64_t channels() const { return conv_.x.extents[dim::channel] / groups_; }

  /// The largest part of x that is summed at once. It starts at a multiple of the stride.
  Extents row() const {
    constexpr int64_t elements = 1 << 12, most_channels = 64;
    const int64_t some = std::min(balanced_size(channels(), most_channels, 16), channels());
    const int64_t columns = round_up(std::max(elements / some, 8 * across().reach(1)), across().stride);
    return {1, some, 1, 1, is_planar() ? across().input : std::min(columns, across().input)};
  }
  Grid grid() const {
    const Extents &x = conv_.x.extents, box = row();
    const Workload load{.least_cycles = volume(product_.y.extents) / 4};
    return {{{x[0], 1}, {channels(), box[1]}, {x[2], 1}, {x[3], 1}, {x[4], box[4]}, {groups_, 1}},
            load.task_counts(target_.threads).front(),
            {0, 2, 3, 4, 5, 1}};
  }
  /// A row has room on both sides for the windows that overhang it.
  int64_t margin() const { return is_planar() ? across().widest_pad() : across().reach(1) - 1; }
  Layout sums_layout() const {
    Extents extents = row();
    extents[dim::width] += 2 * margin();
    const bool runs_across = is_planar() || (steps_[dim::width] == 1 && across().kernel > 3);
    return dense_layout(extents, runs_across ? channels_first : channels_last);
  }
  /// What is added at once, as it lies in the product, and the steps by which it goes to the sums.
  Layout part_layout() const {
    const int64_t step = product_.y.strides[dim::channel];
    return {{1, row()[dim::channel], 1, 1, is_planar() ? across().output : across().kernel},
            {0, steps_[dim::channel] * step, 0, 0, is_planar() ? 1 : steps_[dim::width] * step}};
  }
  Layout spread(Layout sums) const {
    if (!is_planar()) sums.strides[dim::width] *= across().dilation;
    return sums;
  }

  /// The first and the end of the windows that reach some of these inputs.
  static std::pair<Index, Index> windows_at(Builder& builder, const Axis& axis, const Span& inputs) {
    const Index padded = inputs.begin + axis.pad;
    return {builder.max(builder.divide(padded - axis.reach(1), axis.stride) + 1, 0),
            builder.min(builder.divide(padded + (inputs.size - 1), axis.stride) + 1, axis.output)};
  }

  /// Gives the place in the product of each row of taps that falls on this row of x, for the first channel and column.
  void for_each_window_row(Builder& builder, const Box& row, const std::function<void(const Point&)>& body) const {
    const std::function<void(int, const Point&)> descend = [&](int d, const Point& window) {
      if (d == dim::width) return body(window);
      const Axis& axis = conv_.window[d];
      const auto [first, end] = windows_at(builder, axis, row[d]);
      builder.loop(first, end, [&](const Index& output) {
        const Index offset = row.origin[d] - axis.position(output, 0);
        builder.guard(builder.modulo(offset, axis.dilation), {0, 0}, [&] {
          descend(d + 1,
                  moved(moved(window, d, output), dim::channel, builder.divide(offset, axis.dilation) * steps_[d]));
        });
      });
    };
    descend(first_axis, {row.origin[dim::batch]});
  }

  void add_row(const Tensor& windows, const Tensor& sums, const Box& row) const {
    Builder& builder = *sums.builder;
    const Box part = Box(part_layout().extents).with(dim::channel, {0, row.extents[dim::channel]});
    const auto add = [&](const Index& output, const Index& tap) {
      Point first = row.origin;
      first[dim::width] = across().position(output, tap);
      const Address from = windows.at({0, tap * steps_[dim::width], 0, 0, output});
      copy_box(target_, conv_.scalar, {&builder, from, part_layout()}, part,
               {&builder, sums.at(first), spread(sums.layout)}, 1);
    };
    if (is_planar()) return builder.loop(across().kernel, [&](const Index& tap) { add(0, tap); });
    const auto [first, end] = windows_at(builder, across(), row[dim::width]);
    builder.loop(first, end, [&](const Index& output) { add(output, 0); });
  }

  Convolution conv_, product_;
  Target target_;
  Extents steps_{};  // among the product's filters
  int64_t groups_ = conv_.groups;
};

}  // namespace

Plans col2im(const Convolution& conv, const Target& target, const Query& query) {
  if (target.is_gpu()) return col2im_with_threads(conv, target, query);
  if (query.declines(objection(conv, target)) || (!query.schedule && !is_promising(conv, target))) return {};
  const Col2im whole(conv, target);
  return query.declines(whole.objection()) ? Plans() : solve_around("col2im", whole, target, query);
}

}  // namespace cj::conv
