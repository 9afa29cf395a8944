// The short floating-point formats, for the host.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace cj::ir {

/// Sixteen bits in the manner of IEEE 754. Numbers are rounded to the nearest, with ties to even.
template <int fraction_bits>
struct Half {
  std::uint16_t bits;

  Half() = default;
  explicit Half(double number) {
    const double size = std::abs(number);
    int magnitude = std::isnan(number) ? infinity + unit / 2 : infinity;
    if (size < std::ldexp(1.0, bias + 1)) {
      // A fraction that rounds up to 2 carries into the exponent.
      const int exponent = std::max(std::ilogb(size), 1 - bias);
      magnitude =
          (exponent + bias - 1) * unit + static_cast<int>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
    }
    bits = static_cast<std::uint16_t>(magnitude + (std::signbit(number) ? sign : 0));
  }

  explicit operator double() const {
    const int magnitude = bits % sign, exponent = std::max(magnitude / unit, 1);
    const double finite = std::ldexp(magnitude - (exponent - 1) * unit, exponent - bias - fraction_bits);
    const double size = magnitude < infinity ? finite : magnitude == infinity ? INFINITY : NAN;
    return bits < sign ? size : -size;
  }

 private:
  static constexpr int sign = 1 << 15, unit = 1 << fraction_bits, infinity = sign - unit, bias = infinity / unit / 2;
};

using Float16 = Half<10>;
using BrainFloat16 = Half<7>;

/// Keeps ten bits of the fraction.
inline float cut_to_tf32(float number) {
  return std::isnan(number) ? number : std::bit_cast<float>(std::bit_cast<std::uint32_t>(number) & ~0x1fffU);
}

/// To the nearest, with ties to even.
inline float round_to_tf32(float number) {
  const auto bits = std::bit_cast<std::uint32_t>(number);
  return std::isnan(number) ? number : cut_to_tf32(std::bit_cast<float>(bits + 0xfff + (bits >> 13 & 1)));
}

}  // namespace cj::ir
