#pragma once

#include "compiler/x86/writer.h"

namespace cj::x86 {

/// Selects the cheapest instructions that gather `words`: 4, 8 or 16 numbers of 32-bit lanes in the
/// registers a and b laid end to end. Returns the register of the result.
Register select_shuffle(Writer& writer, bool avx512, Register a, Register b, const std::vector<std::uint32_t>& words);

}  // namespace cj::x86
