// The instructions that a register tile can multiply with.
#pragma once

#include <optional>

#include "compiler/ir/ir.h"

namespace cj {

struct Multiplier {
  ir::Op op = ir::Op::multiply_add;
  ir::Scalar input = ir::Scalar::f32, weight = input;  // as a tile reads them
  Extensions needs = Extensions::none;

  /// The steps of a sum that it takes at once. Each lane then reads a word, with an element for each step.
  int depth() const { return ir::is_dot(op) ? 4 / ir::bytes_of(input) : 1; }

  /// Whether each product waits in a register for its addition.
  bool adds_apart(const Target& target) const {
    return op == ir::Op::dot_halves && !includes(target.extensions, Extensions::byte_dots);
  }
  /// The target without the register for that.
  Target leaves(Target target) const {
    target.vector_registers -= adds_apart(target) ? 1 : 0;
    return target;
  }

  /// One that every target has, for tensors of this type.
  static Multiplier basic(ir::Scalar stored);
  /// The one that the target's extensions add for them, if any.
  static std::optional<Multiplier> extended(ir::Scalar stored, Extensions extensions);
  /// The one that tiles have for them, if any.
  static std::optional<Multiplier> of_tiles(ir::Scalar stored) {
    return extended(stored, Extensions::byte_dots | Extensions::bf16_dots);
  }
};

/// Those of the extensions that have a multiplier for tensors of this type.
Extensions extensions_for(ir::Scalar stored, Extensions extensions);

}  // namespace cj
