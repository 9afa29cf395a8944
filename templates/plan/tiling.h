// Loops over tiles. Each size of tile gets code of its own, so that sizes are always constants.
#pragma once

#include "compiler/ir/builder.h"

namespace cj {

using ir::Builder;
using ir::Index;

struct Span {
  Index begin;
  int64_t size = 1;
};
using SpanBody = std::function<void(const Span&)>;

/// Tiles of `size`, then a smaller one for what remains.
void tiles(Builder& builder, const Span& whole, int64_t size, const SpanBody& body, bool partition = false);
/// As few tiles of at most `size` as possible, whose sizes differ by at most one.
void even_tiles(Builder& builder, const Span& whole, int64_t size, const SpanBody& body, bool partition = false);
/// A loop, or `count` copies of its body.
void repeat(Builder& builder, int64_t count, bool unroll, const Builder::IndexedBody& body, bool partition = false);

/// The least multiple of `unit` that cuts `extent` into as few tiles as `size` does.
int64_t balanced_size(int64_t extent, int64_t size, int64_t unit = 1);

/// `first`, then `factor` times as much again and again, and at last `whole`.
std::vector<int64_t> growing_sizes(int64_t first, int64_t factor, int64_t whole);

/// A space cut into boxes, which tasks share out in runs.
class Grid {
 public:
  struct Cut {
    int64_t extent = 1, size = 1;
    int64_t count() const { return ceil_divide(extent, size); }
  };
  static constexpr size_t max_dimensions = 6;
  using Spans = std::array<Span, max_dimensions>;
  using Body = std::function<void(const Spans&)>;
  /// Dimensions, from the one that varies slowest from box to box.
  using Order = std::array<int, max_dimensions>;

  Grid() = default;
  Grid(std::initializer_list<Cut> cuts, int64_t tasks, const Order& order = {0, 1, 2, 3, 4, 5});

  int64_t tasks() const { return tasks_; }
  int64_t boxes() const { return boxes_; }
  /// The part of the space that the busiest task has, roughly.
  double largest_share() const;

  /// The driver of every plan on a CPU: a stage whose tasks share out the boxes. `open` writes what a task does once,
  /// such as taking its scratch, and returns what it does for each box.
  void drive(Builder& builder, const std::string& name, ir::Phase phase, const std::function<Body()>& open) const;
  void drive(Builder& builder, const std::string& name, ir::Phase phase, const Body& body) const {
    drive(builder, name, phase, [&] { return body; });
  }

  void for_each_box(Builder& builder, const Index& task, const Body& body) const;
  /// `body` also learns how many boxes the task has had before.
  void for_each_counted_box(Builder& builder, const Index& task,
                            const std::function<void(const Spans&, const Index&)>& body) const;

 private:
  using Numbers = std::array<Index, max_dimensions>;  // of a box, along each dimension
  void choose_sizes(Builder& builder, const Numbers& numbers, Spans& spans, size_t level, const Body& body) const;

  std::array<Cut, max_dimensions> cuts_;
  Order order_{0, 1, 2, 3, 4, 5};
  int64_t boxes_ = 1, tasks_ = 1;
};

}  // namespace cj
