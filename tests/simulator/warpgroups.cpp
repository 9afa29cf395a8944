// wgmma with both factors in shared memory. Each warp works out its own 16 rows at once, and until it has waited for
// them nothing may write what they read.
#include <cstring>
#include <numeric>

#include "tests/simulator/tensor_core.h"
#include "tests/simulator/tensor_map.h"

namespace cj::simulator {
namespace {

/// The 32 bytes of depth that a row has.
using Row = std::array<std::uint8_t, 32>;

// A descriptor has the start, the leading offset and the stride offset, in units of 16 bytes.
std::vector<Row> rows_of(Warp& warp, const Operand& operand, int first, int count, bool is_transposed) {
  const auto descriptor = static_cast<std::uint64_t>(warp.integers(operand, {'u', 64})[0]);
  if (descriptor >> 46 != 1 << 16) throw Fault(CUDA_ERROR_NOT_SUPPORTED, "the simulator has only the 128-byte swizzle");
  const auto field = [&](int bit) { return (descriptor >> bit & 0x3fff) * 16; };
  const auto piece = [&](std::uint64_t line, std::uint64_t offset) {
    const std::uint64_t address = swizzled(field(0) + line / 8 * field(32) + line % 8 * line_bytes + offset);
    return warp.shared.hold(address, 16, warp.first_thread);
  };
  std::vector<Row> rows(count);
  for (size_t i = 0, row = first; i < rows.size(); ++i, ++row) {
    for (size_t half = 0; !is_transposed && half < 2; ++half)
      std::memcpy(&rows[i][16 * half], piece(row, 16 * half), 16);
    for (size_t depth = 0; is_transposed && i % 8 == 0 && depth < 16; ++depth) {
      const std::byte* const eight = piece(depth, row / 64 * field(16) + row % 64 * 2);
      for (size_t j = 0; j < 8; ++j) std::memcpy(&rows[i + j][2 * depth], eight + 2 * j, 2);
    }
  }
  return rows;
}

std::vector<Factor> factors_of(const std::vector<Row>& rows, Format format) {
  std::vector<Factor> factors;
  for (const Row& row : rows) {
    const auto number = [&](std::uint32_t bits) { return number_in(bits, format); };
    Line line{};
    format == Format::tf32
        ? (void)std::ranges::transform(std::bit_cast<std::array<std::uint32_t, 8>>(row), line.begin(), number)
        : (void)std::ranges::transform(std::bit_cast<std::array<std::uint16_t, 16>>(row), line.begin(), number);
    factors.emplace_back(line, format);
  }
  return factors;
}

// The operands are the sums, the two descriptors, scales of 1, and for the half types whether each factor is
// transposed.
void multiply(Warp& warp, const Instruction& instruction, int columns) {
  if (!warp.has_wgmma_fence) throw Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a group of products starts with no fence");
  const std::span sums = std::span(instruction.operands).first(columns / 2),
                  rest = std::span(instruction.operands).subspan(sums.size());
  const auto is_transposed = [&](size_t i) { return rest.size() == 7 && warp.slots[rest[5 + i].slot][0] != 0; };
  const std::vector<Row> a = rows_of(warp, rest[0], static_cast<int>(warp.first_thread / lanes % 4 * 16), 16,
                                     is_transposed(0)),
                         b = rows_of(warp, rest[1], 0, columns, is_transposed(1));
  const auto update = [&](const auto& add) {
    for (size_t i = 0; i < sums.size(); ++i) {
      for (size_t lane = 0; std::uint32_t& sum : warp.slots[sums[i].slot]) {
        sum = add(sum, i / 2 % 2 * 8 + lane / 4, i / 4 * 8 + lane % 4 * 2 + i % 2);
        ++lane;
      }
    }
  };
  if (instruction.has("s32")) {
    const auto product = [signs = std::pair{type_of(instruction, 1).is_signed(), type_of(instruction).is_signed()}](
                             std::uint8_t x, std::uint8_t y) {
      return (signs.first ? static_cast<std::int8_t>(x) : x) * (signs.second ? static_cast<std::int8_t>(y) : y);
    };
    return update([&](std::uint32_t sum, size_t row, size_t column) {
      return std::inner_product(a[row].begin(), a[row].end(), b[column].begin(), sum, std::plus(), product);
    });
  }
  const std::vector<Factor> left = factors_of(a, format_of(instruction)), right = factors_of(b, format_of(instruction));
  update([&](std::uint32_t sum, size_t row, size_t column) {
    return std::bit_cast<std::uint32_t>(
        static_cast<float>(add_products(std::bit_cast<float>(sum), left[row], right[column])));
  });
}

}  // namespace

Handler warpgroup_handler(const Instruction& instruction) {
  if (instruction.words[0] != "wgmma") return {};
  if (instruction.has("fence")) return [](Warp& warp, Mask) { warp.has_wgmma_fence = true; };
  if (instruction.has("commit_group")) {
    return [](Warp& warp, Mask) {
      warp.shared.commit(warp.first_thread);
      warp.has_wgmma_fence = false;
    };
  }
  if (instruction.has("wait_group")) {
    return [slot = instruction.operands.at(0).slot](Warp& warp, Mask) {
      warp.shared.release(warp.first_thread, warp.slots[slot][0]);
    };
  }
  const std::string& shape = instruction.words.at(4);
  expect_modifiers(instruction, {"mma_async", "sync", "aligned", shape});
  if (!shape.starts_with("m64n")) instruction.reject();
  return
      [instruction, columns = std::stoi(shape.substr(4))](Warp& warp, Mask) { multiply(warp, instruction, columns); };
}

}  // namespace cj::simulator
