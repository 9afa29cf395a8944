#pragma once

#include <optional>

#include "compiler/target/target.h"
#include "templates/blocks/tensor.h"

namespace cj {

/// A tensor as vectors along one dimension see it, a box at a time: in place, or through the task's scratch.
class Port {
 public:
  static Layout buffer_layout(int along, Type type, Extents box);
  /// In the task's scratch.
  static Tensor buffer(Builder& builder, ir::Scalar scalar, const Layout& layout);

  /// `scalar` is the buffer's, if `staged`.
  Port(const Target& target, const Tensor& tensor, ir::Scalar scalar, const Layout& buffer_layout, bool staged,
       double accumulate = 0);

  /// The box's elements, indexed as the tensor is.
  Tensor read(const Box& box) const;
  void write(const Box& box, Value value, const Lanes& lanes) const;
  /// Ends the writing of a box.
  void flush(const Box& box) const;

 private:
  Tensor buffer_for(const Box& box) const;

  const Target& target_;
  Tensor tensor_;
  ir::Scalar scalar_;
  std::optional<Tensor> buffer_;
  double accumulate_;
};

}  // namespace cj
