#pragma once

#include <array>
#include <string>

#include "templates/problem/fields.h"

namespace cj {

/// Every tensor has five logical dimensions; absent spatial axes come first and have extent 1.
/// A filter keeps its output channels in `batch` and its input channels in `channel`.
namespace dim {
inline constexpr int batch = 0, channel = 1, depth = 2, height = 3, width = 4;
}
inline constexpr int rank = 5;
inline constexpr int first_axis = dim::depth;

using Extents = std::array<int64_t, rank>;
/// Dimensions from the slowest in memory to the fastest.
using Order = std::array<int, rank>;
inline constexpr Order channels_first{0, 1, 2, 3, 4};
inline constexpr Order channels_last{0, 2, 3, 4, 1};

/// Elements that are at most this far apart are loaded as whole vectors and then picked.
inline constexpr int64_t max_picked_stride = 4;

/// Where a tensor's elements lie.
struct Layout {
  Extents extents{1, 1, 1, 1, 1};
  Extents strides{};       // 0 where there is no second index; for blocked channels, from block to block
  int64_t block = 1;       // channels that lie side by side
  int64_t owned_step = 0;  // gaps between elements this far apart may be read and written back

  /// The elements from the first to the last, with gaps and spare lanes.
  int64_t span() const;
  /// Whether it has no gaps or spare lanes, given that it does not overlap itself.
  bool is_dense() const;
  /// The distance between neighbours along a dimension, within a block.
  int64_t step(int dimension) const { return dimension == dim::channel && block > 1 ? 1 : strides[dimension]; }
  bool is_contiguous(int dimension) const { return extents[dimension] == 1 || step(dimension) == 1; }
  /// Whether stores along a dimension can be whole vectors, though it has gaps.
  bool blends(int dimension) const {
    return step(dimension) == owned_step && 1 < owned_step && owned_step <= max_picked_stride;
  }
  /// The dimension with the smallest step among those in which `part` has more than one element.
  int fastest(const Extents& part) const;
  bool operator==(const Layout&) const = default;
};

Layout dense_layout(const Extents& extents, const Order& order, int64_t block = 1);
/// Its dimensions lie in the same order as the model's.
Layout dense_like(const Layout& model, const Extents& extents);

/// The strides, with those of NCHW or NHWC in place of the zeros where there is no second index.
Extents natural_strides(const Layout& layout);

/// Grows a box along the layout's fastest dimensions, until it has about this many elements.
Extents compact_box(const Layout& layout, Extents box, int64_t elements);

/// Five numbers from the two leading ones and one for each spatial axis, and back.
Extents with_all_axes(const std::vector<int64_t>& numbers, int64_t filler);
std::vector<int64_t> with_given_axes(const Extents& numbers, int axes);

/// An argument whose layout the keys of a problem choose. One with no name has no keys but `layout`.
struct LayoutKeys {
  std::string_view argument;
  bool is_filter = false;
  bool is_output = false;
};

/// Reads `layout` and the argument's own `ARG.layout` and `ARG.strides`.
Layout parse_layout(const Fields& fields, const LayoutKeys& keys, const Extents& extents, int axes);

/// As `layout=` with the first name that fits, or else as `strides=`.
std::string spell_layout(const LayoutKeys& keys, const Layout& layout, int axes);
/// The canonical keys for the layouts of all of a problem's arguments, each after a space.
std::string spell_layouts(const std::vector<std::pair<LayoutKeys, Layout>>& arguments, int axes);

}  // namespace cj
