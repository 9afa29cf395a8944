// Every tuned variant cuts y into boxes that suit the caches, and shares the boxes among tasks.
#pragma once

#include "templates/conv/variant.h"

namespace cj::conv {

/// The knobs for a box's pixels.
struct Pixels {
  int64_t depth, rows, columns;
  bool operator==(const Pixels&) const = default;
};

/// Boxes from one `unit` up to `most` pixels, each in whole rows and planes where it is that large,
/// and in a number that `tasks` can share evenly.
std::vector<Pixels> pixel_boxes(const Convolution& conv, Pixels unit, int64_t growth, int64_t most, int64_t tasks);

/// A box that lies within y.
Extents box_extents(const Convolution& conv, int64_t channels, const Pixels& pixels, int64_t images = 1);

/// Which vary slowest from box to box: those stay in the caches, and those the tasks share out.
enum class Outer { filters, pixels };

/// Cuts groups, their filters and pixels.
Grid box_grid(const Convolution& conv, const Target& target, int64_t groups, int64_t filters, const Pixels& pixels,
              Outer outer);

/// Calls `body` with a span of groups, and a box whose channels are filters within each of those.
void for_each_box(Builder& builder, const Grid& grid, Outer outer, const Index& task,
                  const std::function<void(const Span&, const Box&)>& body);

/// Whether the tensors outgrow what a core can count on in the last cache.
inline bool is_far(const Convolution& conv, const Target& target) {
  return conv.bytes() > static_cast<double>(target.l3_share_bytes);
}
inline bool has_packed_pixels(const Layout& layout) {
  return layout.step(dim::channel) == 1 && layout.strides[dim::width] == layout.extents[dim::channel];
}
/// Whether the strides are so short that all of x is worth fetching ahead.
bool reads_all_inputs(const Convolution& conv);
/// Each patch of a depthwise layer fetches its share of the rows `distance` further down, in the order of memory,
/// if they are far. Hardware cannot foresee the patches' own order.
void prefetch_rows(const Convolution& conv, const Target& target, const Tensor& tensor, const Box& patch,
                   int64_t distance);
/// The same for x, given a patch and a distance in y.
void prefetch_inputs(const Convolution& conv, const Target& target, const Tensor& x, const Box& patch,
                     int64_t distance);

/// The cycles to bring a box of a tensor from wherever `footprint` bytes fit.
double fetch_box_cycles(const Convolution& conv, const Target& target, const Layout& layout, Extents box,
                        double footprint);
/// The same for a box of x, with the weight that a variant gives to waiting for it.
double read_box_cycles(const Convolution& conv, const Target& target, const Extents& box, double footprint,
                       bool is_staged, double weight);
/// The same for a box of y, with the residual.
double write_box_cycles(const Convolution& conv, const Target& target, const Extents& box, double footprint);

/// The work on one box, in pairs of what the core does and what it waits for meanwhile.
struct BoxCycles {
  double computing, fetching;  // in the register tiles
  double staging, reading;     // of x; without staging, the tiles wait for it
  double finishing, writing;   // of y; without a buffer, the tiles wait for it

  double total(bool is_buffered) const;
};

}  // namespace cj::conv
