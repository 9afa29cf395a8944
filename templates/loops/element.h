// The types and shapes of tensors of any rank.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/half.h"
#include "compiler/ir/ir.h"

namespace cj::loops {

/// With ONNX's numbers.
enum class Element { f32 = 1, u8, i8, u16, i16, i32, i64, boolean = 9, f16, f64, u32, u64, bf16 = 16 };

/// Throws if ONNX's type is not one of those.
Element element_numbered(int64_t number);
const char* name_of(Element element);
int bytes_of(Element element);
bool is_real(Element element);
/// How a caller's tensor holds it. The other types serve only in constants.
std::optional<ir::Scalar> scalar_of(Element element);
/// Whether f32 cannot hold all its numbers.
inline bool needs_f64(Element element) { return element != Element::f32 && bytes_of(element) >= 4; }
/// f32 for the half types.
inline Element widened(Element element) { return element == Element::f64 ? element : Element::f32; }

/// Calls `use` with a zero of the C++ type.
template <class Use>
auto with_type(Element element, const Use& use) {
  switch (element) {
    case Element::f32: return use(float{});
    case Element::f16: return use(ir::Float16{});
    case Element::bf16: return use(ir::BrainFloat16{});
    case Element::boolean:
    case Element::u8: return use(std::uint8_t{});
    case Element::i8: return use(std::int8_t{});
    case Element::u16: return use(std::uint16_t{});
    case Element::i16: return use(std::int16_t{});
    case Element::u32: return use(std::uint32_t{});
    case Element::i32: return use(std::int32_t{});
    case Element::u64: return use(std::uint64_t{});
    case Element::i64: return use(int64_t{});
    case Element::f64: break;
  }
  return use(double{});
}

using Shape = std::vector<int64_t>;
/// Throws if the shape is beyond the limits.
int64_t count_of(const Shape& shape);
std::string spell(const Shape& shape);

/// It holds every element of every type exactly.
using Number = long double;
using Numbers = std::vector<Number>;

/// For an integer type, the nearest number in its range, and 0 for a NaN.
Number nearest_in(Element element, Number number);

}  // namespace cj::loops
