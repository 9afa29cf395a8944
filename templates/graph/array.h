// Constant tensors on the host.
#pragma once

#include <memory>
#include <span>

#include "templates/loops/element.h"

namespace cj::graph {

using namespace loops;  // a graph's nodes are written in the loops' terms

/// Dense and row-major. Copies share the bytes, which never change.
class Array {
 public:
  Array() = default;
  /// Throws unless there are as many bytes as the shape needs.
  Array(Element element, Shape shape, std::string_view bytes);
  /// Integers are rounded toward zero, and wrap around.
  static Array of(Element element, Shape shape, const Numbers& numbers);

  Element element() const { return element_; }
  const Shape& shape() const { return shape_; }
  int64_t count() const { return count_of(shape_); }
  /// Aligned for any type.
  std::string_view bytes() const { return bytes_ ? std::string_view(bytes_->data(), bytes_->size()) : ""; }
  Number operator[](int64_t index) const;
  Numbers numbers() const;

 private:
  Element element_ = Element::f32;
  Shape shape_{0};
  std::shared_ptr<const std::vector<char>> bytes_;
};

}  // namespace cj::graph
