// The arithmetic that mma and wgmma share.
#pragma once

#include <algorithm>
#include <cmath>

#include "tests/simulator/warp.h"

namespace cj::simulator {

enum class Format { f16, bf16, tf32 };

inline Format format_of(const Instruction& instruction) {
  return instruction.has("tf32") ? Format::tf32 : instruction.has("bf16") ? Format::bf16 : Format::f16;
}

inline float number_in(std::uint32_t bits, Format format) {
  if (format == Format::f16) return static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)));
  return std::bit_cast<float>(format == Format::tf32 ? bits & ~0x1fffU : bits << 16);
}

using Line = std::array<double, 16>;  // by depth

/// The power of two in a number's exponent field, which for a subnormal one is `least`.
inline double power_of(double number, double least) {
  return number == 0 ? 0
                     : std::max(least, std::bit_cast<double>(std::bit_cast<std::uint64_t>(number) & 0x7ffULL << 52));
}

struct Factor {
  Factor() = default;
  Factor(const Line& line, Format format) : numbers(line) {
    std::ranges::transform(line, powers.begin(),
                           [&](double number) { return power_of(number, format == Format::f16 ? 0x1p-14 : 0x1p-126); });
  }

  Line numbers{}, powers{};
};

/// As an H100 does it, bit for bit on normal data. Each term is cut off 25 bits below the largest exponent, and their
/// exact sum is cut to 24 bits.
inline double add_products(double addend, const Factor& a, const Factor& b) {
  double plain = addend, largest = power_of(addend, 0x1p-126);
  for (size_t i = 0; i < a.numbers.size(); ++i) {
    plain += a.numbers[i] * b.numbers[i];
    largest = std::max(largest, a.powers[i] * b.powers[i]);
  }
  if (!std::isfinite(plain) || largest == 0) return plain;
  const double scale = 0x1p25 / largest;
  auto units = static_cast<std::int64_t>(addend * scale);
  for (size_t i = 0; i < a.numbers.size(); ++i) units += static_cast<std::int64_t>(a.numbers[i] * b.numbers[i] * scale);
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(static_cast<double>(units) / scale) >> 29 << 29);
}

}  // namespace cj::simulator
