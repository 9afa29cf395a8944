// Forward pooling of planes that are too few to fill a vector. The columns whose windows lie wholly inside become the
// channels of a problem with one output in each row, so that vectors run along the rows. The columns at either end stay
// as they are.
#include "templates/pool/pooling.h"

namespace cj::pool {
namespace {

/// Some columns of the output, and the column of the input at which they start to read.
struct Part {
  Pooling pool;
  int64_t first_input, first_output;
};

std::vector<Layout*> output_layouts(Pooling& pool) {
  return pool.marks ? std::vector{&pool.small, &*pool.marks} : std::vector{&pool.small};
}

/// The columns whose windows meet no padding.
ir::Range interior(const Axis& axis) {
  return {ceil_divide(axis.pad, axis.stride),
          std::min(floor_divide(axis.input + axis.pad - axis.reach(1), axis.stride), axis.output - 1)};
}

/// Whether the planes of all images lie in even steps.
bool has_even_planes(const Layout& layout) {
  return layout.block == 1 &&
         (layout.extents[dim::batch] == 1 || layout.extents[dim::channel] == 1 ||
          layout.strides[dim::batch] == layout.extents[dim::channel] * layout.strides[dim::channel]);
}

const char* objection(const Pooling& pool, const Target& target) {
  if (target.is_gpu() || pool.is_backward || !pool.workload(target).is_ordinary)
    return "it needs a CPU, a forward pass, and sizes that are neither empty nor enormous";
  if (pool.indices == Indices::flat || pool.bins[dim::width].axis.overhang > 0)
    return "it takes neither flat indices, nor divisor=padded with a window that hangs over the padding";
  if (!has_even_planes(pool.large) || !has_even_planes(pool.small) || !has_even_planes(pool.marks.value_or(pool.small)))
    return "the planes have to lie in even steps";
  const Bins& bins = pool.bins[dim::width];
  return bins.is_uneven || bins.may_be_empty() || interior(bins.axis).empty()
             ? "it needs even windows that all meet the input, and one that meets no padding"
             : nullptr;
}

bool is_promising(const Pooling& pool, const Target& target) {
  const int64_t lanes = target.vector_bytes / ir::bytes_of(pool.working_scalar(target));
  return pool.inputs[dim::channel] < lanes && pool.large.step(dim::width) == 1 &&
         pool.outputs[dim::width] > 2 * pool.inputs[dim::channel];
}

Part columns(Pooling pool, ir::Range outputs) {
  Axis& axis = pool.bins[dim::width].axis;
  const int64_t start = outputs.min * axis.stride - axis.pad, skipped = std::max<int64_t>(start, 0);
  axis.pad = skipped - start;
  axis.output = pool.outputs[dim::width] = outputs.max - outputs.min + 1;
  axis.input = std::min(axis.input - skipped, axis.reach(axis.output) - axis.pad);
  pool.inputs[dim::width] = pool.large.extents[dim::width] = axis.input;
  for (Layout* layout : output_layouts(pool)) layout->extents[dim::width] = axis.output;
  return {pool, skipped, outputs.min};
}

void make_columns_channels(Pooling& pool) {
  Axis& axis = pool.bins[dim::width].axis;
  const auto rewrite = [count = axis.output](Layout& layout, int64_t step, int64_t width) {
    if (layout.extents[dim::channel] > 1) layout.strides[dim::batch] = layout.strides[dim::channel];
    layout.extents[dim::batch] *= std::exchange(layout.extents[dim::channel], count);
    layout.strides[dim::channel] = step * layout.strides[dim::width];
    layout.extents[dim::width] = width;
  };
  rewrite(pool.large, axis.stride, axis.reach(1));
  for (Layout* layout : output_layouts(pool)) rewrite(*layout, 1, 1);
  axis.input = axis.reach(1);
  axis.output = 1;
  pool.inputs = pool.large.extents;
  pool.outputs = pool.small.extents;
}

}  // namespace

Plans<Tensors> split_columns(const Pooling& pool, const Target& target, const Query& query) {
  if (query.declines(objection(pool, target)) || (!query.schedule && !is_promising(pool, target))) return {};
  const ir::Range inside = interior(pool.bins[dim::width].axis);
  std::vector parts{columns(pool, inside)};
  make_columns_channels(parts[0].pool);
  for (const ir::Range end : {ir::Range{0, inside.min - 1}, {inside.max + 1, pool.outputs[dim::width] - 1}}) {
    if (!end.empty()) parts.push_back(columns(pool, end));
  }
  std::vector<Plans<Tensors>> plans;
  for (const Query& part : query.for_group(parts.size()))
    plans.push_back(choose_variant(parts[plans.size()].pool, target, part));
  return as_group(compose<Tensors>("columns", {}, plans, [parts](const Tensors& whole, const auto& writers) {
    for (size_t i = 0; const auto& [own, first_input, first_output] : parts) {
      const auto from = [&](const Tensor& tensor, int64_t column, const Layout& layout) {
        return Tensor{&whole.builder, tensor.at(moved({}, dim::width, column)), layout};
      };
      Tensors part{whole.builder, from(whole.large, first_input, own.large),
                   from(whole.small, first_output, own.small)};
      if (whole.marks && own.marks) part.marks = from(*whole.marks, first_output, *own.marks);
      writers[i++](part);
    }
  }));
}

}  // namespace cj::pool
