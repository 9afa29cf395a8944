// Elements of any type, at any alignment, as doubles.
#pragma once

#include <cstring>

#include "compiler/ir/half.h"
#include "compiler/ir/ir.h"

namespace cj::ir {

/// Calls `use` with a zero of the C++ type.
template <class Use>
auto with_element_type(Scalar scalar, const Use& use) {
  switch (scalar) {
    case Scalar::f32: return use(float{});
    case Scalar::f16: return use(Float16{});
    case Scalar::bf16: return use(BrainFloat16{});
    case Scalar::u8: return use(std::uint8_t{});
    case Scalar::s8: return use(std::int8_t{});
    case Scalar::s16: return use(std::int16_t{});
    case Scalar::i32: return use(std::int32_t{});
    case Scalar::i64: return use(int64_t{});
    case Scalar::u32: return use(std::uint32_t{});
    case Scalar::u64: return use(std::uint64_t{});
    case Scalar::f64: break;
  }
  return use(double{});
}

inline double read_element(Scalar scalar, const void* memory, int64_t index) {
  return with_element_type(scalar, [&](auto element) {
    std::memcpy(&element, static_cast<const char*>(memory) + index * sizeof element, sizeof element);
    return static_cast<double>(element);
  });
}

/// An integer type must hold `number`.
inline void write_element(Scalar scalar, void* memory, int64_t index, double number) {
  with_element_type(scalar, [&](auto element) {
    element = static_cast<decltype(element)>(number);
    std::memcpy(static_cast<char*>(memory) + index * sizeof element, &element, sizeof element);
  });
}

}  // namespace cj::ir
