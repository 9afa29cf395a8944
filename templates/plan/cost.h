// The cost model's picture of a core. All costs are in cycles, of which a vector unit takes one for an instruction.
// Bare factors here and in the variants' models are fitted to timings, as docs/architecture.md describes.
#pragma once

#include <cmath>
#include <utility>

#include "compiler/target/target.h"
#include "templates/problem/layout.h"

namespace cj {

/// Counts become real numbers in the model, where they cannot overflow.
constexpr double real(int64_t count) { return static_cast<double>(count); }
inline double volume(const Extents& extents) {
  double elements = 1;
  for (const int64_t extent : extents) elements *= real(extent);
  return elements;
}

/// Variants decline larger boxes, so that their scratch and their arithmetic on sizes stay bounded.
inline constexpr double most_box_elements = 0x1p26;

/// Entering and leaving the loops of one register tile.
inline constexpr double tile_cycles = 3.3;

/// Widening a vector or a broadcast of a half type, in a register tile.
inline constexpr double conversion_cycles = 0.75;

/// Straight-line code whose data is in the nearest cache.
double issue_cycles(double arithmetic, double loads, double stores = 0);
/// One step of a register tile, in which no product waits for another.
double step_cycles(double products, double loads);

/// A tile of so many sums and few steps runs beside the next, so it waits neither for its sums nor for its stores.
inline constexpr int64_t light_tile_sums = 8;
/// Whether a tile of so many steps has few enough. The effect has been measured only with 16 registers.
inline bool is_shallow(const Target& target, int64_t steps) { return steps <= 64 && target.vector_registers <= 16; }

/// The most rows of a register tile for which the sums, the vectors and one broadcast fit the registers.
int64_t max_tile_rows(const Target& target, int64_t vectors);

/// One step for each of the tiles that cover a matrix of `rows` by `vectors`.
double contraction_cycles(int64_t rows, int64_t tile_rows, int64_t vectors, int64_t tile_vectors);

/// The rows and vectors of the register tile that covers such a matrix fastest.
std::pair<int64_t, int64_t> best_tile(const Target& target, int64_t rows, int64_t vectors);

/// Bringing `bytes` to the core, when `footprint` bytes have been touched since their last use.
double fetch_cycles(const Target& target, double bytes, double footprint);
/// The same for consecutive lines, which the hardware fetches ahead.
double stream_cycles(const Target& target, double bytes, double footprint);
/// What working memory loses by outgrowing the core's own caches. Others share the next, so little of it is hidden.
double overflow_cycles(const Target& target, double bytes);
/// Computing and fetching at once. Neither hides the other completely.
double overlapped(double computing, double fetching);

/// The bytes of the cache lines that a box of a tensor touches.
double touched_bytes(const Layout& layout, const Extents& box, int element_bytes);
/// The bytes in each of the box's unbroken runs of memory.
double run_bytes(const Layout& layout, const Extents& box, int element_bytes);
/// How much longer it takes to fetch runs of this length than one stream, which hardware foresees.
double scatter_factor(double run_bytes);
/// What each access loses to address translation, in a loop over `count` places this far apart.
double page_cycles(int64_t count, int64_t stride_bytes);
/// The share of the nearest cache that is open to lines this far apart.
double usable_sets(const Target& target, int64_t stride_bytes);

}  // namespace cj
