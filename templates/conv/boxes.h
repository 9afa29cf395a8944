// The sizes of the blocks that leaves compute, and the prefetching of the blocks that follow.
#pragma once

#include "templates/conv/context.h"

namespace cj::conv {

/// The knobs for a box's pixels.
struct Pixels {
  int64_t depth, rows, columns;
  bool operator==(const Pixels&) const = default;
};

/// Boxes from one `unit` up to `most` pixels, each in whole rows and planes where it is that large,
/// and in a number that `tasks` can share evenly, unless they can share so many `other_blocks`.
std::vector<Pixels> pixel_boxes(const Convolution& conv, Pixels unit, int64_t growth, int64_t most, int64_t tasks,
                                int64_t other_blocks = 1);

/// A box that lies within y.
Extents box_extents(const Convolution& conv, int64_t channels, const Pixels& pixels, int64_t images = 1);

/// Which vary slowest from block to block: those stay in the caches, and those the tasks share out.
enum class Outer { filters, pixels };

/// Cuts y's pixels, the groups, and the filters of each.
Grid block_grid(const Convolution& conv, const Target& target, int64_t groups, int64_t filters, const Pixels& pixels,
                Outer outer);

/// Whether the tensors outgrow what a core can count on in the last-level cache.
inline bool is_far(const Convolution& conv, const Target& target) {
  return conv.bytes() > static_cast<double>(target.l3_share_bytes);
}
inline bool has_packed_pixels(const Layout& layout) {
  return layout.step(dim::channel) == 1 && layout.strides[dim::width] == layout.extents[dim::channel];
}
/// Whether the strides are so short that all of x is worth prefetching.
bool reads_all_inputs(const Convolution& conv);
/// Each patch of a depthwise layer fetches its share of the rows `distance` further down, in the order of memory,
/// if they are far. Hardware cannot foresee the patches' own order.
void prefetch_rows(const Convolution& conv, const Target& target, const Tensor& tensor, const Box& patch,
                   int64_t distance);
/// The same for x, given a patch and a distance in y.
void prefetch_inputs(const Convolution& conv, const Target& target, const Tensor& x, const Box& patch,
                     int64_t distance);

}  // namespace cj::conv
