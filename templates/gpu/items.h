// The GPU's skeleton for all but matrix products: a thread, or a team of them, for each of many items.
#pragma once

#include "templates/gpu/digits.h"

namespace cj::gpu {

inline constexpr int64_t task_threads = 256;
/// In a thread's vector: 16 bytes, if the registers bear it.
constexpr int64_t most_lanes(ir::Scalar scalar) { return std::min(16 / ir::bytes_of(scalar), 8); }

/// What a reduction means by adding.
struct Monoid {
  double identity = 0;
  Value (*combine)(Value, Value) = ir::operator+;
};

/// The threads of a task that share one item's reduction.
struct Team {
  struct Shape {
    int64_t size = 1;          // a power of two
    bool is_adjacent = false;  // else neighbouring threads have neighbouring items
  };
  using Values = std::vector<Value>;

  Builder& builder;
  Shape shape;
  Index thread, member;
  ir::Condition has_item;  // a team without one repeats the last, so that it still meets the barriers

  /// Gives every member the merger of all their values, in a fixed order. `merge` assigns to its first argument.
  void combine(const Values& values, const std::function<void(const Values&, const Values&)>& merge) const;
  void add_up(const Values& values, const Monoid& monoid = {}) const;
  /// Runs `body` once for the item.
  void lead(const Builder::Body& body) const;
};

void for_each_item(Builder& builder, const std::string& name, ir::Phase phase, int64_t items, Team::Shape shape,
                   const std::function<void(const Index& item, const Team&)>& body);

/// A thread for each vector, of at most `lanes` along the layout's fastest dimension.
void for_each_vector(Builder& builder, const std::string& name, ir::Phase phase, const Layout& layout, int64_t lanes,
                     const std::function<void(const Lanes&)>& body);

/// The second stage of a split reduction. Each part lies as `layout` says, and `part_step` after the one before.
void add_parts(const Tensor& first, ir::Scalar scalar, int64_t parts, int64_t part_step, int64_t lanes,
               const std::function<void(Value, const Lanes&)>& finish, const Monoid& monoid = {});

}  // namespace cj::gpu
