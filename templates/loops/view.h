#pragma once

#include <functional>

#include "templates/loops/element.h"

namespace cj::loops {

/// Dimensions in some order, such as from the slowest in memory to the fastest.
using Axes = std::vector<int>;
Axes all_axes(size_t rank);
Axes inverse(const Axes& order);
Shape permuted(const Shape& numbers, const Axes& order);

/// Where the elements of a tensor of any rank lie in some memory.
struct View {
  Shape shape;
  Shape strides;  // 0 where there is no second index
  int64_t offset = 0;

  static View dense(const Shape& shape, const Axes& order);
  static View dense(const Shape& shape) { return dense(shape, all_axes(shape.size())); }

  bool operator==(const View&) const = default;
  /// The elements from the first to the last.
  int64_t span() const;
  /// From the slowest. Dimensions that do not move keep their places.
  Axes order() const;
  /// The last of those that do, or -1.
  int fastest() const;

  View transposed(const Axes& order) const { return {permuted(shape, order), permuted(strides, order), offset}; }
  /// A step of 0 repeats an element.
  View sliced(const Shape& starts, const Shape& steps, const Shape& extents) const;
  View broadcast(const Shape& extents) const { return sliced(Shape(shape.size()), Shape(shape.size(), 1), extents); }
  /// None if the strides do not allow it.
  std::optional<View> reshaped(const Shape& extents) const;
  /// Dense, and as near to its order as a view can be that has both its shape and `extents`.
  View dense_reshaped(const Shape& extents) const;

  /// In row-major order.
  void for_each_offset(const std::function<void(int64_t)>& visit) const;
};

}  // namespace cj::loops
