// A step's work as a sequence of rows, of which any run is a step too. The rows of one image follow those of the one
// before. An image is an index of the first dimension, so a matrix has images of one row.
#pragma once

#include "templates/graph/lower/step.h"
#include "templates/problem/window.h"

namespace cj::graph {

class Rows {
 public:
  /// The step must outlive this. One that cannot be cut has a single row. A loop's rows lie along `dimension`, unless
  /// that is 0; a layer's lie along its first spatial axis.
  Rows(const Step& step, int dimension);

  const Step& step() const { return *step_; }
  int64_t images() const { return images_; }
  int64_t height() const { return axis_.output; }
  int64_t count() const { return images_ * height(); }

  /// The steps for the rows from `begin` up to `end`, without their problems.
  std::vector<Step> cut(int64_t begin, int64_t end) const;
  /// How many rows it takes until all of the result that lies before this offset in its storage is written.
  int64_t rows_before(int64_t offset) const;
  /// The least offset in an argument's storage that this row or a later one touches.
  int64_t least_offset(size_t argument, int64_t row) const;
  /// Whether each row has its own part of an argument, unlike a filter.
  bool cuts(size_t argument) const;

 private:
  void find_rows(const Layer& layer);
  void find_rows(const Loop& loop, int d);
  Step part(int64_t image, int64_t images, int64_t row, int64_t rows) const;

  const Step* step_;
  int64_t images_ = 1;
  int dimension_ = 0;  // of the rows within an image, or 0 if there is one
  Axis axis_;          // how those rows read the first argument
};

}  // namespace cj::graph
