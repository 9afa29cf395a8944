#include "templates/blocks/multiplier.h"

namespace cj {
namespace {

using enum ir::Scalar;

constexpr std::array extended_multipliers{
    Multiplier{ir::Op::dot_bytes, u8, s8, Extensions::byte_dots},
    Multiplier{ir::Op::dot_signed_bytes, s8, s8, Extensions::signed_byte_dots},
    Multiplier{ir::Op::dot_bf16, bf16, bf16, Extensions::bf16_dots},
};

}  // namespace

Multiplier Multiplier::basic(ir::Scalar stored) {
  return ir::is_8_bit(stored) ? Multiplier{ir::Op::dot_halves, s16}
                              : Multiplier{ir::Op::multiply_add, ir::arithmetic_of(stored)};
}

std::optional<Multiplier> Multiplier::extended(ir::Scalar stored, Extensions extensions) {
  for (const Multiplier& row : extended_multipliers) {
    const bool suits = row.input == stored || (ir::is_8_bit(row.input) && ir::is_8_bit(stored));
    if (suits && includes(extensions, row.needs)) return row;
  }
  return std::nullopt;
}

Extensions extensions_for(ir::Scalar stored, Extensions extensions) {
  const Extensions tiles = Multiplier::of_tiles(stored) ? extensions & Extensions::tiles : Extensions::none;
  return Multiplier::extended(stored, extensions).value_or(Multiplier{}).needs | tiles;
}

}  // namespace cj
