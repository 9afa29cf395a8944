// Constant tensors on the host.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/ir/ir.h"

namespace cj::graph {

/// With ONNX's numbers.
enum class Element { f32 = 1, u8, i8, u16, i16, i32, i64, boolean = 9, f16, f64, u32, u64, bf16 = 16 };

/// Throws if ONNX's type is not one of those.
Element element_numbered(int64_t number);
const char* name_of(Element element);
int bytes_of(Element element);
bool is_real(Element element);
/// How a caller's tensor holds it. The other types serve only in constants.
std::optional<ir::Scalar> scalar_of(Element element);
/// f32 for the half types.
inline Element widened(Element element) { return element == Element::f64 ? element : Element::f32; }

using Shape = std::vector<int64_t>;
/// Throws if the shape is beyond the limits.
int64_t count_of(const Shape& shape);
std::string spell(const Shape& shape);

/// It holds every element of every type exactly.
using Number = long double;
using Numbers = std::vector<Number>;

/// For an integer type, the nearest number in its range, and 0 for a NaN.
Number nearest_in(Element element, Number number);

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
