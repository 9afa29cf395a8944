#include "templates/loops/element.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "templates/problem/limits.h"

namespace cj::loops {
namespace {

constexpr std::array<const char*, 17> names{"",     "f32", "u8",  "i8",  "u16", "i16", "i32", "i64", "",
                                            "bool", "f16", "f64", "u32", "u64", "",    "",    "bf16"};

}  // namespace

Element element_numbered(int64_t number) {
  if (number < 0 || number >= std::ssize(names) || *names[number] == '\0')
    fail(Fault::unsupported, "the element type with ONNX's number {} is not supported", number);
  return static_cast<Element>(number);
}

const char* name_of(Element element) { return names[static_cast<int>(element)]; }

int bytes_of(Element element) {
  return with_type(element, [](auto zero) { return static_cast<int>(sizeof zero); });
}

bool is_real(Element element) { return scalar_of(element) && ir::is_real(scalar_of(element).value_or(ir::Scalar::u8)); }

std::optional<ir::Scalar> scalar_of(Element element) {
  switch (element) {
    case Element::f32: return ir::Scalar::f32;
    case Element::f64: return ir::Scalar::f64;
    case Element::f16: return ir::Scalar::f16;
    case Element::bf16: return ir::Scalar::bf16;
    case Element::boolean:
    case Element::u8: return ir::Scalar::u8;
    case Element::i8: return ir::Scalar::s8;
    case Element::i32: return ir::Scalar::i32;
    case Element::i64: return ir::Scalar::i64;
    default: return std::nullopt;
  }
}

int64_t count_of(const Shape& shape) {
  if (shape.size() > limits::model_rank)
    fail(Fault::unsupported, "a tensor has {} dimensions, and the limit is {}", shape.size(), limits::model_rank);
  int64_t room = 1;  // as if it were not empty, since strides are worked out in any case
  for (const int64_t extent : shape) {
    if (extent < 0) fail(Fault::invalid, "the shape {} has a negative extent", spell(shape));
    if (extent > limits::model_elements / room)
      fail(Fault::unsupported, "a tensor of shape {} has more than the limit of 2^40 elements", spell(shape));
    room *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : room;
}

std::string spell(const Shape& shape) { return shape.empty() ? "()" : fmt::to_string(fmt::join(shape, "x")); }

Number nearest_in(Element element, Number number) {
  return with_type(element, [&]<class Stored>(Stored) {
    if constexpr (std::is_integral_v<Stored>) {
      using Range = std::numeric_limits<Stored>;
      if (element != Element::boolean)
        return std::isnan(number) ? 0 : std::clamp<Number>(number, Range::min(), Range::max());
    }
    return number;
  });
}

}  // namespace cj::loops
