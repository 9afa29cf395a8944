#pragma once

#include "templates/plan/tiling.h"
#include "templates/problem/layout.h"

namespace cj {

using ir::Address;
using ir::Type;
using ir::Value;

using Point = std::array<Index, rank>;

inline Point moved(Point point, int dimension, const Index& distance) {
  point[dimension].add(distance);
  return point;
}

struct Box {
  Point origin;
  Extents extents{1, 1, 1, 1, 1};

  Box() = default;
  explicit Box(const Extents& whole) : extents(whole) {}
  explicit Box(const Grid::Spans& at) : Box(at[0], at[1], at[2], at[3], at[4]) {}
  Box(const Span& batch, const Span& channels, const Span& depth, const Span& rows, const Span& columns)
      : origin{batch.begin, channels.begin, depth.begin, rows.begin, columns.begin},
        extents{batch.size, channels.size, depth.size, rows.size, columns.size} {}

  Span operator[](int dimension) const { return {origin[dimension], extents[dimension]}; }
  Box with(int dimension, const Span& span) const {
    Box box = *this;
    box.origin[dimension] = span.begin;
    box.extents[dimension] = span.size;
    return box;
  }
};

inline Grid grid_of(const Extents& all, const Extents& box, int64_t tasks) {
  return {{{all[0], box[0]}, {all[1], box[1]}, {all[2], box[2]}, {all[3], box[3]}, {all[4], box[4]}}, tasks};
}

/// Loops over a box in the layout's order. `cut` tiles the span along one dimension.
using Cutter = std::function<void(int dimension, const Span& whole, const SpanBody& proceed)>;
void for_each_part(const Layout& layout, const Box& box, const Cutter& cut,
                   const std::function<void(const Box&)>& body);

/// The same for each element.
void for_each_point(Builder& builder, const Layout& layout, const Box& box,
                    const std::function<void(const Point&)>& body);

/// Consecutive indices along one dimension, which the first lanes of a vector hold.
struct Lanes {
  Point first;
  int along;
  int64_t count;
};

/// A register, and the elements of a result that it holds.
struct Sum {
  Value value;
  Lanes lanes;
};

/// Memory with a layout. Vectors may run along any dimension, at the cost of shuffles where it is not contiguous.
struct Tensor {
  Builder* builder = nullptr;
  Address base;
  Layout layout;

  Address at(const Point& point) const;
  /// The other lanes hold zeros or copies of the tensor's elements.
  Value load(Type type, const Lanes& lanes) const;
  /// `filler` where the first lane is outside the spatial extents.
  Value load_or(double filler, Type type, const Lanes& lanes) const;
  std::vector<ir::Condition> covers(const Point& point) const;
  void store(Value value, const Lanes& lanes) const;
  /// Stores the value plus `accumulate` times the old one, which it does not read if that is 0.
  void update(Value value, const Lanes& lanes, double accumulate) const;

  /// The same memory, with its first element known as `origin`. Not for blocked layouts.
  Tensor placed_at(const Point& origin) const;
};

}  // namespace cj
