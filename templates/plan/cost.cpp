#include "templates/plan/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "templates/plan/tiling.h"

namespace cj {
namespace {

constexpr double multipliers = 2, load_ports = 2, issue_width = 4, multiply_latency = 4;
// Bytes in a cycle.
constexpr double l2_rate = 35, l3_rate = 13, memory_rate = 5.4;
// What one core can count on, since others share the last cache.
constexpr double l3_bytes = 16 << 20;

/// Caches begin to miss well before they are full.
double miss_ratio(double footprint, double capacity) {
  return std::clamp((footprint / capacity - 0.41) / 0.9, 0.0, 1.0);
}

}  // namespace

double issue_cycles(double arithmetic, double loads, double stores) {
  return std::max({arithmetic / multipliers, loads / load_ports, stores, (arithmetic + loads + stores) / issue_width});
}

double step_cycles(double products, double loads) {
  constexpr double cycles_per_load = 0.15;  // even below the ports' limit, loads get in the way at times
  return std::max(issue_cycles(products, loads), multiply_latency * 1.15) + cycles_per_load * loads;
}

int64_t max_tile_rows(const Target& target, int64_t vectors) { return (target.vector_registers - 1) / vectors - 1; }

double contraction_cycles(int64_t rows, int64_t tile_rows, int64_t vectors, int64_t tile_vectors) {
  const double tiles = real(ceil_divide(rows, tile_rows));
  const double mean_rows = real(rows) / tiles;
  const auto step = [&](int64_t width) {
    return width == 0 ? 0 : step_cycles(mean_rows * real(width), mean_rows + real(width));
  };
  const int64_t full_tiles = vectors / tile_vectors;
  return tiles * (real(full_tiles) * step(tile_vectors) + step(vectors % tile_vectors));
}

std::pair<int64_t, int64_t> best_tile(const Target& target, int64_t rows, int64_t vectors) {
  std::tuple<double, int64_t, int64_t> best{INFINITY, 1, 1};
  for (int64_t width = 1; width <= std::min<int64_t>(vectors, target.vector_registers / 8 + 1); ++width) {
    const int64_t height = balanced_size(rows, std::min<int64_t>(max_tile_rows(target, width), 14));
    best = std::min(best, {contraction_cycles(rows, height, vectors, width), height, width});
  }
  return {std::get<1>(best), std::get<2>(best)};
}

double fetch_cycles(const Target& target, double bytes, double footprint) {
  return bytes / target.vector_passes *
         (miss_ratio(footprint, real(target.l1_bytes)) / l2_rate +
          miss_ratio(footprint, real(target.l2_bytes)) * (1 / l3_rate - 1 / l2_rate) +
          miss_ratio(footprint * real(std::min<int64_t>(target.threads, 2)), l3_bytes) *
              (1 / memory_rate - 1 / l3_rate));
}

double stream_cycles(const Target& target, double bytes, double footprint) {
  return fetch_cycles(target, bytes, footprint) -
         0.7 * bytes / target.vector_passes * miss_ratio(footprint, real(target.l1_bytes)) / l2_rate;
}

double overflow_cycles(const Target& target, double bytes) {
  return bytes / target.vector_passes * miss_ratio(0.6 * bytes, real(target.l2_bytes)) * (1 / l3_rate - 1 / l2_rate);
}

double overlapped(double computing, double fetching) {
  return std::cbrt(computing * computing * computing + fetching * fetching * fetching);
}

double run_bytes(const Layout& layout, const Extents& box, int element_bytes) {
  Extents rest = box;
  double run = 1;  // in elements, with any gaps that are shorter than a line
  for (int d = layout.fastest(rest); rest[d] > 1; d = layout.fastest(rest)) {
    if ((real(layout.step(d)) - run) * element_bytes >= cache_line_bytes) break;
    run += real(rest[d] - 1) * real(layout.step(d));
    rest[d] = 1;
  }
  return run * element_bytes;
}

double touched_bytes(const Layout& layout, const Extents& box, int element_bytes) {
  const double run = run_bytes(layout, box, element_bytes);
  double runs = 1;
  for (int d = 0; d < rank; ++d) {
    if (real(layout.step(d)) * element_bytes >= run) runs *= real(box[d]);
  }
  const bool is_aligned = std::fmod(run, cache_line_bytes) == 0;
  return runs * (is_aligned ? run : run + cache_line_bytes - element_bytes);
}

double scatter_factor(double run_bytes) {
  constexpr double start_up_bytes = 120;
  return 1 + start_up_bytes / std::max<double>(run_bytes, 2 * cache_line_bytes);
}

double page_cycles(int64_t count, int64_t stride_bytes) {
  constexpr double page_bytes = 4096, translations = 64;
  return 1.4 * miss_ratio(real(count) * std::min(real(stride_bytes) / page_bytes, 1.0), translations);
}

double usable_sets(const Target& target, int64_t stride_bytes) {
  const int64_t way_bytes = target.l1_bytes / target.l1_ways;
  return stride_bytes == 0 ? 1 : std::min(1.0, cache_line_bytes / real(std::gcd(stride_bytes, way_bytes)));
}

}  // namespace cj
