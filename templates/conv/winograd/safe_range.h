// The magnitudes within which no step of Winograd's method overflows, or loses digits to underflow.
#pragma once

#include "compiler/ir/ir.h"

namespace cj::conv {

/// In f32 a sum at one point stays below 2^(32 + 20 + 48) times the gains of the transforms, which are below 2^26.
struct SafeRange {
  explicit SafeRange(ir::Scalar scalar)
      : filter_scale(scalar == ir::Scalar::f64 ? 0x1p64 : 0x1p32),
        most_filter_squares(scalar == ir::Scalar::f64 ? 0x1p320 : 0x1p40),
        most_patch_squares(scalar == ir::Scalar::f64 ? 0x1p768 : 0x1p96),
        least_patch_squares(1 / most_patch_squares) {}

  /// The filter is multiplied by this, and the outputs are divided. That changes no digit, and lifts the least weights
  /// that there are above underflow, so a filter needs no lower limit.
  double filter_scale;
  // Sums of squares.
  double most_filter_squares, most_patch_squares, least_patch_squares;
};

}  // namespace cj::conv
