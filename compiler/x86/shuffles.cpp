#include "compiler/x86/shuffles.h"

#include <algorithm>
#include <optional>

namespace cj::x86 {
namespace {

using Words = std::vector<std::uint32_t>;
constexpr size_t piece = 4;  // words in 128 bits

/// A shuffle whose low half reads one operand and whose high half reads one, by an immediate.
struct Match {
  std::array<size_t, 2> operands{};
  std::int64_t immediate = 0;
};

/// Every 128-bit piece is shuffled alike, and within itself.
std::optional<Match> match_within_pieces(const Words& words) {
  const size_t size = words.size();
  Match match{{words[0] / size, words[2] / size}};
  for (size_t i = 0; i < size; ++i) {
    const size_t choice = words[i % piece] % piece;
    if (words[i] != match.operands[i % piece / 2] * size + i / piece * piece + choice) return std::nullopt;
    match.immediate |= static_cast<std::int64_t>(choice << (2 * (i % piece)));
  }
  return match;
}

/// Whole 128-bit pieces move.
std::optional<Match> match_whole_pieces(const Words& words, bool avx512) {
  const size_t size = words.size();
  const size_t field_bits = avx512 ? size / (2 * piece) : 4;
  Match match{{words[0] / size, words[size / 2] / size}};
  for (size_t i = 0; i < size; ++i) {
    const size_t half = 2 * i / size;
    const size_t choice = words[i - i % piece] % size / piece;
    if (words[i] != match.operands[half] * size + choice * piece + i % piece) return std::nullopt;
    match.immediate |= static_cast<std::int64_t>((avx512 ? choice : choice + 2 * half) << (field_bits * (i / piece)));
  }
  return match;
}

}  // namespace

Register select_shuffle(Writer& writer, bool avx512, Register a, Register b, const Words& words) {
  const size_t size = words.size();
  const auto bytes = static_cast<std::uint8_t>(4 * size);
  const std::array operands{a, b};
  const auto define = [&](Opcode opcode, Register first, Register second, std::int64_t immediate) {
    return writer.define(Bank::vector,
                         {.opcode = opcode, .bytes = bytes, .sources = from(first, second), .number = immediate});
  };
  if (const auto match = match_within_pieces(words)) {
    return define(Opcode::shuffle_within, operands[match->operands[0]], operands[match->operands[1]], match->immediate);
  }
  if (const auto match = size > piece ? match_whole_pieces(words, avx512) : std::nullopt) {
    return define(Opcode::shuffle_pieces, operands[match->operands[0]], operands[match->operands[1]], match->immediate);
  }
  if (avx512) {
    const Register indices = writer.load_constant(words);
    writer.append({.opcode = Opcode::permute_two, .bytes = bytes, .result = indices, .sources = from(a, b, indices)});
    return indices;
  }

  // AVX2 permutes one register at a time. It ignores the bit of an index that names the operand.
  std::int64_t from_b = 0;
  std::array<bool, 2> moves{};
  for (size_t i = 0; i < size; ++i) {
    from_b |= static_cast<std::int64_t>(words[i] / size) << i;
    if (words[i] % size != i) moves[words[i] / size] = true;
  }
  const Register indices = moves[0] || moves[1] ? writer.load_constant(words) : no_register;
  const Register placed_a = moves[0] ? define(Opcode::permute, a, indices, 0) : a;
  if (from_b == 0) return placed_a;
  return define(Opcode::blend, placed_a, moves[1] ? define(Opcode::permute, b, indices, 0) : b, from_b);
}

}  // namespace cj::x86
