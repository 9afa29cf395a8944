#pragma once

#include <cstdint>

#include "compiler/support/error.h"

namespace cj {

using std::int64_t;

struct Overflow : Error {
  Overflow() : Error(Fault::invalid, "sizes overflow 64 bits") {}
};

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw Overflow();
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw Overflow();
  return product;
}

constexpr bool is_power_of_two(int64_t number) { return number > 0 && (number & (number - 1)) == 0; }

// Divisors are positive; dividends have either sign.
constexpr int64_t floor_divide(int64_t a, int64_t divisor) { return a / divisor - (a % divisor < 0 ? 1 : 0); }
constexpr int64_t ceil_divide(int64_t a, int64_t divisor) { return a / divisor + (a % divisor > 0 ? 1 : 0); }
constexpr int64_t floor_modulo(int64_t a, int64_t divisor) { return a % divisor + (a % divisor < 0 ? divisor : 0); }
inline int64_t round_up(int64_t a, int64_t multiple) { return checked_multiply(ceil_divide(a, multiple), multiple); }

}  // namespace cj
