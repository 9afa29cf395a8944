#include "templates/conv/boxes.h"

#include <algorithm>

#include "templates/plan/cost.h"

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

std::vector<Pixels> pixel_boxes(const Convolution& conv, Pixels unit, int64_t growth, int64_t most, int64_t tasks) {
  const Extents& y = conv.y.extents;
  // Where the depth is contiguous, a box needs enough of it to use whole lines.
  if (conv.x.strides[dim::depth] == 1 || conv.y.strides[dim::depth] == 1) {
    unit.depth = std::min<int64_t>(y[dim::depth], cache_line_bytes / conv.element_bytes());
    if (unit.rows > 1) unit.columns = std::min(unit.columns, 2 * unit.rows);
  }
  const int64_t least = unit.depth * unit.rows * unit.columns;
  const int64_t whole = y[dim::depth] * round_up(y[dim::height], unit.rows) * round_up(y[dim::width], unit.columns);
  std::vector<Pixels> boxes;
  for (const int64_t pixels : growing_sizes(least, growth, std::max(least, std::min(whole, most)))) {
    const Pixels box = box_of(y, unit, pixels, tasks);
    if (std::ranges::count(boxes, box) == 0) boxes.push_back(box);
  }
  return boxes;
}

Extents box_extents(const Convolution& conv, int64_t channels, const Pixels& pixels, int64_t images) {
  Extents box{images, channels, pixels.depth, pixels.rows, pixels.columns};
  for (int d = first_axis; d < rank; ++d) box[d] = std::min(box[d], conv.y.extents[d]);
  return box;
}

Grid box_grid(const Convolution& conv, const Target& target, int64_t groups, int64_t filters, const Pixels& pixels,
              Outer outer) {
  const Extents& y = conv.y.extents;
  const Grid::Cut group{conv.groups, groups}, filter{conv.filters(), filters}, image{y[dim::batch], 1},
      plane{y[dim::depth], pixels.depth}, row{y[dim::height], pixels.rows}, column{y[dim::width], pixels.columns};
  if (outer == Outer::filters) return {{group, filter, image, plane, row, column}, target.threads};
  return {{image, plane, row, column, group, filter}, target.threads};
}

void for_each_box(Builder& builder, const Grid& grid, Outer outer, const Index& task,
                  const std::function<void(const Span&, const Box&)>& body) {
  grid.for_each_box(builder, task, [&](const Grid::Spans& at) {
    if (outer == Outer::filters) return body(at[0], Box(at[2], at[1], at[3], at[4], at[5]));
    body(at[4], Box(at[0], at[5], at[1], at[2], at[3]));
  });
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
    for (int64_t i = 0; i < columns * patch.extents[dim::channel]; i += cache_line_bytes / conv.element_bytes())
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

double fetch_box_cycles(const Convolution& conv, const Target& target, const Layout& layout, Extents box,
                        double footprint) {
  for (int d = 0; d < rank; ++d) box[d] = std::min(box[d], layout.extents[d]);
  const int bytes = conv.element_bytes();
  return fetch_cycles(target, touched_bytes(layout, box, bytes), footprint) *
         scatter_factor(run_bytes(layout, box, bytes));
}

double read_box_cycles(const Convolution& conv, const Target& target, const Extents& box, double footprint,
                       bool is_staged, double weight) {
  // Hardware follows so many streams. A tile reads all planes in turn, and staging reads a run of each at a time.
  constexpr int64_t most_streams = 32, page_bytes = 4096;
  constexpr double shortest_stream_bytes = 1024, unforeseen_weight = 4;
  const int bytes = conv.element_bytes();
  const int64_t step = conv.x.strides[dim::width];
  // Streams end at pages, so planes that share pages crowd them less.
  const bool has_paged_planes = conv.x.strides[dim::channel] * bytes >= page_bytes;
  const double near_bytes = (has_paged_planes ? 0.5 : 2) * real(target.l3_share_bytes);
  const bool has_many_far_planes = target.has_distant_l3 && conv.taps() == 1 && conv.channels() > most_streams &&
                                   conv.x.block == 1 && 0 < step && step <= max_picked_stride &&
                                   volume(conv.x.extents) * bytes > near_bytes;
  const bool is_streamed = is_staged && (step > 1 || run_bytes(conv.x, box, bytes) >= shortest_stream_bytes);
  return (has_many_far_planes && !is_streamed ? unforeseen_weight : weight) *
         fetch_box_cycles(conv, target, conv.x, box, footprint);
}

double write_box_cycles(const Convolution& conv, const Target& target, const Extents& box, double footprint) {
  return fetch_box_cycles(conv, target, conv.y, box, footprint) +
         (conv.residual ? fetch_box_cycles(conv, target, *conv.residual, box, footprint) : 0);
}

double BoxCycles::total(bool is_buffered) const {
  constexpr double finding_the_box = 20;
  const bool is_staged = staging > 0;
  return finding_the_box + overlapped(computing, fetching + (is_staged ? 0 : reading) + (is_buffered ? 0 : writing)) +
         (is_staged ? overlapped(staging, reading) : 0) + overlapped(finishing, is_buffered ? 0.56 * writing : 0);
}

}  // namespace cj::conv
