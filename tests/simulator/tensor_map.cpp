#include "tests/simulator/tensor_map.h"

#include <algorithm>
#include <cstring>

namespace cj::simulator {
namespace {

void require(bool holds, const char* message) {
  if (!holds) throw Fault(CUDA_ERROR_INVALID_VALUE, message);
}

}  // namespace

std::uint32_t rounded_to_tf32(std::uint32_t bits) {
  return bits << 1 > 0xff000000 ? 0x7fffe000 : (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU;
}

TensorMap::TensorMap(CUtensorMapDataType type, std::span<const cuuint64_t> extents, const cuuint64_t* strides,
                     const cuuint32_t* steps, void* address)
    : rank(extents.size()),
      element_bytes(std::map<int, int>{{CU_TENSOR_MAP_DATA_TYPE_UINT8, 1},
                                       {CU_TENSOR_MAP_DATA_TYPE_UINT16, 2},
                                       {CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 4}}
                        .at(type)),
      rounds(type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32),
      address(reinterpret_cast<std::uint64_t>(address)) {
  require(rank >= 2 && rank <= 5 && this->address % 16 == 0, "a mapped tensor has up to five axes, and is aligned");
  for (size_t i = 0; i < rank; ++i) {
    require(extents[i] > 0 && extents[i] < 1ULL << 32 && steps[i] > 0 && steps[i] <= 8, "an axis is out of range");
    require(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ULL << 40), "a stride is misaligned or too long");
    this->extents[i] = extents[i];
    this->steps[i] = steps[i];
    this->strides[i] = i == 0 ? element_bytes : strides[i - 1];
  }
}

void TensorMap::set_box(const cuuint32_t* box) {
  lines = box[1];
  require(box[0] * element_bytes == line_bytes && lines > 0 && lines <= 256, "a box has up to 256 whole lines");
  for (size_t i = 0; i < rank; ++i) require(steps[i] == 1 && (i < 2 || box[i] == 1), "the simulator's boxes are flat");
}

void TensorMap::set_corners(const int* lower, const int* upper, cuuint32_t channels, cuuint32_t pixels) {
  require(rank >= 3 && channels * element_bytes == line_bytes && pixels > 0 && pixels <= 1024,
          "a column has up to 1024 whole lines");
  is_im2col = true;
  lines = pixels;
  const int half = std::array{32768, 128, 16}.at(rank - 3);
  for (size_t i = 1; i + 1 < rank; ++i) {
    require(std::min(lower[i - 1], upper[i - 1]) >= -half && std::max(lower[i - 1], upper[i - 1]) < half &&
                lower[i - 1] < std::int64_t{extents[i]} + upper[i - 1],
            "a corner is out of range");
    this->lower[i] = static_cast<std::int16_t>(lower[i - 1]);
    this->upper[i] = static_cast<std::int16_t>(upper[i - 1]);
  }
}

void TensorMap::store(CUtensorMap* to, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapFloatOOBfill filling) const {
  static_assert(sizeof *this <= sizeof *to);
  require(reinterpret_cast<std::uintptr_t>(to) % 64 == 0, "a tensor map is misaligned");
  require(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle == CU_TENSOR_MAP_SWIZZLE_128B &&
              filling == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
          "the simulator does not know this kind of tensor map");
  std::memcpy(static_cast<void*>(to), this, sizeof *this);
}

const TensorMap& TensorMap::at(std::uint64_t address) {
  const auto& map = *reinterpret_cast<const TensorMap*>(address);  // NOLINT(performance-no-int-to-ptr)
  if (map.mark != 0x7e450a17) throw Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "this tensor map was never encoded");
  return map;
}

std::vector<std::byte> TensorMap::read(GlobalMemory& memory, std::vector<std::int64_t> place,
                                       std::uint32_t thread) const {
  const auto end = [&](size_t i) { return std::int64_t{extents[i]} + upper[i]; };
  bool is_legal = place.size() == (is_im2col ? 2U * rank - 2 : rank) && place[0] * element_bytes % 16 == 0;
  for (size_t i = 1; is_legal && is_im2col && i + 1 < rank; ++i)
    is_legal = lower[i] <= place[i] && place[i] < end(i) && place[rank + i - 1] >> 16 / (rank - 2) == 0;
  if (!is_legal) throw Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the coordinates do not suit the tensor map");

  std::vector<std::byte> bytes(size_t{lines} * line_bytes);
  for (std::byte* line = bytes.data(); line != bytes.data() + bytes.size(); line += line_bytes) {
    std::uint64_t first = address;
    bool is_inside = true;
    for (size_t i = 1; i < rank; ++i) {
      const std::uint64_t index = place[i] + (is_im2col && i + 1 < rank ? place[rank + i - 1] : 0);
      is_inside &= index < extents[i];
      first += index * strides[i];
    }
    std::byte* to = line;
    for (std::uint64_t index = place[0]; is_inside && to != line + line_bytes; ++index, to += element_bytes) {
      if (index >= extents[0]) continue;
      std::uint32_t bits = 0;
      std::memcpy(&bits, memory.read(first + index * element_bytes, element_bytes, thread), element_bytes);
      if (rounds) bits = rounded_to_tf32(bits);
      std::memcpy(to, &bits, element_bytes);
    }
    for (size_t i = 1; (place[i] += steps[i]) >= end(i) && is_im2col && i + 1 < rank; ++i) place[i] = lower[i];
  }
  return bytes;
}

}  // namespace cj::simulator
