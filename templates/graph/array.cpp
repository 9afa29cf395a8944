#include "templates/graph/array.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/ir/half.h"
#include "templates/problem/limits.h"

namespace cj::graph {
namespace {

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

template <class Stored>
Stored converted(Number number) {
  if constexpr (std::is_integral_v<Stored>) {
    if (number >= 0x1p63L && number < 0x1p64L) return static_cast<Stored>(static_cast<std::uint64_t>(number));
    return static_cast<Stored>(number >= -0x1p63L && number < 0x1p63L ? static_cast<int64_t>(number) : 0);
  } else {
    return static_cast<Stored>(static_cast<double>(number));
  }
}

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

Array::Array(Element element, Shape shape, std::string_view bytes) : element_(element), shape_(std::move(shape)) {
  if (std::ssize(bytes) != count() * bytes_of(element))
    fail(Fault::invalid, "it has {} bytes, but {} of {} takes {}", bytes.size(), spell(shape_), name_of(element),
         count() * bytes_of(element));
  bytes_ = std::make_shared<const std::vector<char>>(bytes.begin(), bytes.end());
}

Array Array::of(Element element, Shape shape, const Numbers& numbers) {
  std::string bytes(numbers.size() * bytes_of(element), '\0');
  with_type(element, [&]<class Stored>(Stored) {
    for (size_t i = 0; const Number number : numbers) {
      const auto stored = converted<Stored>(element == Element::boolean ? number != 0 : number);
      std::memcpy(&bytes[i++ * sizeof stored], &stored, sizeof stored);
    }
  });
  return {element, std::move(shape), bytes};
}

Number Array::operator[](int64_t index) const {
  return with_type(element_, [&]<class Stored>(Stored stored) {
    std::memcpy(&stored, bytes_->data() + index * sizeof stored, sizeof stored);
    return static_cast<Number>(static_cast<std::conditional_t<std::is_integral_v<Stored>, Stored, double>>(stored));
  });
}

Numbers Array::numbers() const {
  Numbers all(count());
  for (int64_t i = 0; Number & number : all) number = (*this)[i++];
  return all;
}

}  // namespace cj::graph
