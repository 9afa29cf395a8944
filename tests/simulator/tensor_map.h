// What the driver's two encoders put in a CUtensorMap, and how the copy engine then walks the tensor. Both follow the
// manuals, and take only the 128-byte swizzle.
#pragma once

#include <cuda.h>

#include <span>

#include "tests/simulator/memory.h"

namespace cj::simulator {

inline constexpr int line_bytes = 128;

/// Where the swizzle puts an address of shared memory.
constexpr std::uint64_t swizzled(std::uint64_t address) { return address ^ (address >> 7 & 7) << 4; }
/// To the nearest, with ties to even.
std::uint32_t rounded_to_tf32(std::uint32_t bits);

struct TensorMap {
  /// These throw what the driver would answer.
  TensorMap(CUtensorMapDataType type, std::span<const cuuint64_t> extents, const cuuint64_t* strides,
            const cuuint32_t* steps, void* address);
  void set_box(const cuuint32_t* box);
  void set_corners(const int* lower, const int* upper, cuuint32_t channels, cuuint32_t pixels);
  void store(CUtensorMap* to, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
             CUtensorMapFloatOOBfill filling) const;

  static const TensorMap& at(std::uint64_t address);
  /// The lines of the box that starts at these coordinates. In im2col mode the offsets follow them.
  std::vector<std::byte> read(GlobalMemory& memory, std::vector<std::int64_t> place, std::uint32_t thread) const;

  std::uint32_t mark = 0x7e450a17;
  std::uint8_t rank, element_bytes;
  bool rounds, is_im2col = false;
  std::uint64_t address;
  std::array<std::uint64_t, 5> strides{};
  std::array<std::uint32_t, 5> extents{};
  std::array<std::uint8_t, 5> steps{};
  std::array<std::int16_t, 5> lower{}, upper{};
  std::uint32_t lines = 0;
};

}  // namespace cj::simulator
