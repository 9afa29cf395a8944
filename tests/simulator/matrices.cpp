// ldmatrix and mma. The layouts follow the PTX manual's tables of fragments, where a lane is a group (its number
// over 4) and a place in that group.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "tests/simulator/tensor_core.h"

namespace cj::simulator {
namespace {

// Eight lanes give the rows of each matrix. A lane receives two neighbours of row `group`, or of that column.
void load_matrices(Warp& warp, const std::vector<Operand>& operands, bool is_transposed) {
  const Lanes<std::int64_t> addresses = warp.addresses(operands.back());
  const int count = static_cast<int>(operands.size()) - 1;
  for (int matrix = 0; matrix < count; ++matrix) {
    std::array<std::array<std::uint16_t, 8>, 8> elements{};
    for (int row = 0; row < 8; ++row) {
      const int lane = 8 * matrix + row;
      check_alignment(addresses[lane], 16);
      // Other lanes receive the row too, so no thread may have written it since the barrier.
      warp.shared.read(addresses[lane], 16, warp.first_thread + (lane ^ 1));
      std::memcpy(elements[row].data(), warp.shared.read(addresses[lane], 16, warp.first_thread + lane), 16);
    }
    for (int lane = 0; lane < lanes; ++lane) {
      const auto element = [&](int i) -> std::uint32_t {
        return is_transposed ? elements[lane % 4 * 2 + i][lane / 4] : elements[lane / 4][lane % 4 * 2 + i];
      };
      warp.slots[operands[matrix].slot][lane] = element(0) | element(1) << 16;
    }
  }
  warp.count_banks(addresses, 16, all_lanes >> (lanes - 8 * count));
}

/// Element i of the fragment that starts at an operand.
float element_of(const Warp& warp, const Operand* first, int lane, int i, Format format) {
  return number_in(
      format == Format::tf32 ? warp.slots[first[i].slot][lane] : warp.slots[first[i / 2].slot][lane] >> (i % 2 * 16),
      format);
}

std::array<Factor, 16> factors_of(const std::array<Line, 16>& lines, Format format) {
  std::array<Factor, 16> factors;
  std::ranges::transform(lines, factors.begin(), [&](const Line& line) { return Factor(line, format); });
  return factors;
}

// The operands are d, a, b and c, of 4, 4, 2 and 4 registers.
void multiply(Warp& warp, const std::vector<Operand>& operands, Format format) {
  const bool is_half = format != Format::tf32;
  std::array<Line, 16> a{}, b{};  // by row, and by column
  for (int lane = 0; lane < lanes; ++lane) {
    const int group = lane / 4, place = lane % 4;
    for (int i = 0; i < (is_half ? 8 : 4); ++i) {
      const bool is_lower = is_half ? i == 2 || i == 3 || i >= 6 : i == 1 || i == 3;
      const int depth = is_half ? place * 2 + (i & 1) + (i >= 4 ? 8 : 0) : place + (i >= 2 ? 4 : 0);
      a[group + (is_lower ? 8 : 0)][depth] = element_of(warp, &operands[4], lane, i, format);
    }
    for (int i = 0; i < (is_half ? 4 : 2); ++i) {
      const int depth = is_half ? place * 2 + (i & 1) + (i >= 2 ? 8 : 0) : place + 4 * i;
      b[group][depth] = element_of(warp, &operands[8], lane, i, format);
    }
  }
  const std::array<Factor, 16> left = factors_of(a, format), right = factors_of(b, format);
  constexpr Type single{'f', 32};
  std::array<Lanes<double>, 4> d{};
  for (int i = 0; i < 4; ++i) {
    d[i] = warp.reals(operands[10 + i], single);
    for (int lane = 0; lane < lanes; ++lane)
      d[i][lane] = add_products(d[i][lane], left[lane / 4 + (i >= 2 ? 8 : 0)], right[lane % 4 * 2 + (i & 1)]);
  }
  for (int i = 0; i < 4; ++i) warp.set(operands[i], d[i], single, all_lanes);
}

// In m16n8k32 a register has four neighbours in depth. The sums wrap around.
void multiply_bytes(Warp& warp, const std::vector<Operand>& operands, Type of_a, Type of_b) {
  const auto byte = [&](int first_operand, int lane, int i, Type type) -> int {
    const auto bits = static_cast<std::uint8_t>(warp.slots[operands[first_operand + i / 4].slot][lane] >> i % 4 * 8);
    return type.is_signed() ? static_cast<std::int8_t>(bits) : bits;
  };
  std::array<std::array<int, 32>, 16> a{}, b{};
  for (int lane = 0; lane < lanes; ++lane) {
    const int group = lane / 4, place = lane % 4;
    for (int i = 0; i < 16; ++i)
      a[group + (i % 8 >= 4 ? 8 : 0)][place * 4 + (i & 3) + (i >= 8 ? 16 : 0)] = byte(4, lane, i, of_a);
    for (int i = 0; i < 8; ++i) b[group][place * 4 + (i & 3) + (i >= 4 ? 16 : 0)] = byte(8, lane, i, of_b);
  }
  std::array<Lanes<std::uint32_t>, 4> d{};
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < lanes; ++lane) {
      const auto &row = a[lane / 4 + (i >= 2 ? 8 : 0)], &column = b[lane % 4 * 2 + (i & 1)];
      d[i][lane] =
          warp.slots[operands[10 + i].slot][lane] + std::inner_product(row.begin(), row.end(), column.begin(), 0);
    }
  }
  for (int i = 0; i < 4; ++i) warp.set(operands[i].slot, d[i], all_lanes);
}

}  // namespace

Handler matrix_handler(const Instruction& instruction) {
  if (instruction.words[0] == "ldmatrix") {
    expect_modifiers(instruction, {"sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", "shared"});
    return [operands = instruction.operands, is_transposed = instruction.has("trans")](Warp& warp, Mask) {
      load_matrices(warp, operands, is_transposed);
    };
  }
  if (instruction.words[0] != "mma") return {};
  if (instruction.operands.size() != 14) instruction.reject();
  if (instruction.has("s32")) {
    expect_modifiers(instruction, {"sync", "aligned", "row", "col", "m16n8k32"});
    return [operands = instruction.operands, a = type_of(instruction, 2), b = type_of(instruction, 1)](
               Warp& warp, Mask) { multiply_bytes(warp, operands, a, b); };
  }
  const Format format = format_of(instruction);
  expect_modifiers(instruction, {"sync", "aligned", "row", "col", format == Format::tf32 ? "m16n8k8" : "m16n8k16"});
  return [operands = instruction.operands, format](Warp& warp, Mask) { multiply(warp, operands, format); };
}

}  // namespace cj::simulator
