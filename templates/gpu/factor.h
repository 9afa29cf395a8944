// The operands of a matrix product, and their way into shared memory.
#pragma once

#include "compiler/target/target.h"
#include "templates/gpu/digits.h"

namespace cj::gpu {

/// A matrix for each group, whose elements an operator finds in its tensors.
struct Factor {
  struct Element {
    Address address;
    std::vector<ir::Condition> conditions;              // it is zero unless all hold
    std::function<Value(Type, size_t)> load_operand{};  // of the prologue, for a run
  };
  using Finder = std::function<Element(const Index& group, const Index& row, const Index& depth)>;
  /// Where a bulk copy starts. Its lines lie the way that the factor runs.
  struct Lines {
    ir::TensorMap map;
    std::vector<ir::BulkCopy::Start> starts;
  };
  using Locator = std::function<Lines(const Index& line, const Index& element)>;

  ir::Scalar scalar = ir::Scalar::f32;
  int64_t rows = 1, depth = 1;
  bool is_deep = true;     // neighbours in memory differ in depth, and not in their row
  int64_t run = 1;         // so many, from each multiple, are contiguous and meet the same conditions
  double spread = 1;       // the bytes of sectors that reading takes, for each byte used
  double finding = 1;      // instructions to find an element, at a new depth
  bool is_nudged = false;  // for TF32
  bool is_mapped = false;  // bulk copies can read it
  Finder find;             // these two are empty in an estimate
  Locator locate;
  /// What is done to the elements on their way.
  struct Prologue {
    std::function<Value(const std::vector<Value>&)> apply;  // to a run, and the operands after it
    int64_t operands = 0;
    double instructions = 0;  // for a run
  } prologue;

  Factor transposed() const;
};

/// A ring of copies of a factor's tile in shared memory: the threads read one while the others fill.
class Tile {
 public:
  struct Shape {
    Shape(const Factor& factor, const Gpu& gpu, int64_t rows, int64_t depth, int64_t threads, bool for_matrix_units);

    int64_t vectors() const { return rows * depth / run / threads; }  // that one thread moves
    int64_t elements() const { return is_deep ? rows * row_step : depth * depth_step; }
    bool transposes() const { return is_deep != reads_deep; }

    int64_t rows, depth, threads;
    ir::Scalar scalar;  // in shared memory
    bool reads_deep, is_deep;
    int64_t run, row_step, depth_step;
    bool is_copied;  // else it passes through registers
  };

  /// The task's rows start at `first_row`.
  Tile(Builder& builder, const Factor& factor, const Shape& shape, int64_t copies, const char* name,
       const Index& thread, const Index& group, const Index& first_row);

  /// The two halves of filling a copy, between which other work may come.
  struct Filling {
    Builder::Body start, finish;
  };
  Filling filling(const Index& copy, const Index& first_depth) const;
  Address at(const Index& copy, const Index& row, const Index& depth) const {
    return memory_ + (copy * shape_.elements() + row * shape_.row_step + depth * shape_.depth_step);
  }
  ir::Matrix matrix(const Index& copy, const Index& row, const Index& depth, int64_t rows) const {
    return {at(copy, row, depth), static_cast<int>(rows), static_cast<int>(shape_.row_step),
            static_cast<int>(shape_.depth_step), factor_.is_nudged};
  }
  const Shape& shape() const { return shape_; }

 private:
  struct Place {
    Index row, depth;  // in the tile
    Index source_row;
  };

  Builder& builder_;
  const Factor& factor_;
  Shape shape_;
  Address memory_;
  Index group_;
  std::vector<Place> places_;  // of this thread's vectors
};

}  // namespace cj::gpu
