#include "templates/conv/boxes.h"

#include <algorithm>

namespace cj::conv {
namespace {

Pixels box_of(const Extents& y, const Pixels& unit, int64_t pixels, int64_t tasks) {
  const Extents units{1, 1, unit.depth, unit.rows, unit.columns};
  Extents box = units;
  int d = dim::width;
  int64_t wanted = pixels / (unit.depth * unit.rows);  // along d
  for (; d > dim::depth && wanted >= y[d]; --d) {
    box[d] = y[d];
    wanted = wanted / y[d] * units[d - 1];
  }
  int64_t outer = y[dim::batch];
  for (int slower = first_axis; slower < d; ++slower) outer *= ceil_divide(y[slower], units[slower]);
  int64_t count = ceil_divide(y[d], std::max(wanted, units[d]));
  while (outer * count % tasks != 0 && outer * count < 8 * tasks) ++count;
  box[d] = round_up(ceil_divide(y[d], count), units[d]);
  const auto clipped = [&](int axis) { return std::min(box[axis], y[axis]); };
  return {clipped(dim::depth), clipped(dim::height), clipped(dim::width)};
}

}  // namespace

std::vector<Pixels> pixel_boxes(const Convolution& conv, Pixels unit, int64_t growth, int64_t most, int64_t tasks,
                                int64_t other_blocks) {
  const Extents& y = conv.y.extents;
  // Where the depth is contiguous, a box needs enough of it to use whole lines.
  if (conv.x.strides[dim::depth] == 1 || conv.y.strides[dim::depth] == 1) {
    unit.depth = std::min<int64_t>(y[dim::depth], line_elements(conv.scalar));
    if (unit.rows > 1) unit.columns = std::min(unit.columns, 2 * unit.rows);
  }
  const int64_t least = unit.depth * unit.rows * unit.columns;
  const int64_t whole = y[dim::depth] * round_up(y[dim::height], unit.rows) * round_up(y[dim::width], unit.columns);
  std::vector<Pixels> boxes;
  for (const int64_t pixels : growing_sizes(least, growth, std::max(least, std::min(whole, most)))) {
    const Pixels box = box_of(y, unit, pixels, other_blocks % tasks == 0 ? 1 : tasks);
    if (std::ranges::count(boxes, box) == 0) boxes.push_back(box);
  }
  return boxes;
}

Extents box_extents(const Convolution& conv, int64_t channels, const Pixels& pixels, int64_t images) {
  Extents box{images, channels, pixels.depth, pixels.rows, pixels.columns};
  for (int d = first_axis; d < rank; ++d) box[d] = std::min(box[d], conv.y.extents[d]);
  return box;
}

Grid block_grid(const Convolution& conv, const Target& target, int64_t groups, int64_t filters, const Pixels& pixels,
                Outer outer) {
  const Extents& y = conv.y.extents;
  return {{{y[dim::batch], 1},
           {conv.filters(), filters},
           {y[dim::depth], pixels.depth},
           {y[dim::height], pixels.rows},
           {y[dim::width], pixels.columns},
           {conv.groups, groups}},
          target.threads,
          outer == Outer::filters ? Grid::Order{5, 1, 0, 2, 3, 4} : Grid::Order{0, 2, 3, 4, 5, 1}};
}

bool reads_all_inputs(const Convolution& conv) {
  constexpr int64_t widest_stride = 2;
  for (int d = first_axis; d < rank; ++d) {
    if (conv.window[d].stride > std::min(widest_stride, conv.window[d].kernel)) return false;
  }
  return true;
}

void prefetch_rows(const Convolution& conv, const Target& target, const Tensor& tensor, const Box& patch,
                   int64_t distance) {
  const Layout& layout = tensor.layout;
  if (!is_far(conv, target) || !has_packed_pixels(layout)) return;
  const int64_t columns = patch.extents[dim::width];
  const Address first = tensor.at(patch.with(dim::channel, {}).origin) + patch.origin[dim::channel] * columns;
  for (int64_t row = distance; row < distance + patch.extents[dim::height]; ++row) {
    for (int64_t i = 0; i < columns * patch.extents[dim::channel]; i += line_elements(conv.scalar))
      tensor.builder->prefetch(first + row * layout.strides[dim::height] + i, 2);
  }
}

void prefetch_inputs(const Convolution& conv, const Target& target, const Tensor& x, const Box& patch,
                     int64_t distance) {
  if (!reads_all_inputs(conv)) return;
  Box fresh = patch;  // what the patches before have not read
  for (int d = first_axis; d < rank; ++d)
    fresh = fresh.with(d, {conv.window[d].position(patch.origin[d], 0), patch.extents[d] * conv.window[d].stride});
  prefetch_rows(conv, target, x, fresh, conv.window[dim::height].reach(distance));
}

}  // namespace cj::conv
