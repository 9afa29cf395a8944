// A convolution's tensors as bulk copies read them.
#pragma once

#include "templates/gpu/factor.h"
#include "templates/problem/window.h"

namespace cj::conv {

/// Each line is of one pixel's channels, and lines follow each other as the window's outputs do.
class PixelMap {
 public:
  PixelMap(const Layout& layout, Window window, ir::Scalar scalar);

  bool exists() const { return exists_; }
  /// `tap` also has the first channel.
  gpu::Factor::Lines lines(const Tensor& tensor, Index pixel, const Point& tap) const;

 private:
  ir::TensorMap map_;
  std::vector<std::pair<int, int64_t>> dilations_;  // of each axis after the first, with its dimension
  bool exists_;
};

/// Each line is of one tap, and runs along a filter's channels or else along a channel's filters.
class FilterMap {
 public:
  FilterMap(const Layout& layout, bool runs_along_channels, ir::Scalar scalar);

  bool exists() const { return exists_; }
  gpu::Factor::Lines lines(const Tensor& tensor, const Point& first) const;

 private:
  ir::TensorMap map_;
  std::vector<int> dimensions_;  // by axis
  bool exists_;
};

}  // namespace cj::conv
