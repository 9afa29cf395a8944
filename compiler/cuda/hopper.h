// The instructions of sm_90a: wgmma for the products of warpgroups, and TMA for bulk copies.
#pragma once

#include <string>

#include "compiler/ir/ir.h"

namespace cj::cuda {

/// Of shared memory, after a stage's buffers: an mbarrier for each round of its ring.
inline constexpr int ring_bytes = 8 * ir::longest_ring;

/// A tensor map in the terms of `cuTensorMapEncodeTiled`, or of `cuTensorMapEncodeIm2col`.
struct MapEncoding {
  MapEncoding(const ir::TensorMap& map, ir::Scalar scalar);

  static constexpr int bytes = 128, alignment = 64, tensor_alignment = 16;
  static constexpr int interleave = 0, swizzle = 3, l2_promotion = 2, filling = 0;  // none, 128 bytes twice, and zeros

  bool is_im2col;
  int type;
  unsigned rank;
  std::array<std::uint64_t, 5> extents{}, byte_strides{};
  std::array<std::uint32_t, 5> box{1, 1, 1, 1, 1}, steps{};
  std::array<int, 3> lower_corner{}, upper_corner{};
};

/// A device function, for the prelude.
struct Definition {
  std::string name, text;
};
/// It takes the sums, and the places of a and b.
Definition define_product(const ir::Program& program, const ir::MatrixProduct& product);
/// It takes the place, the map, the mbarrier, the coordinates and, if the map wraps, the shifts.
Definition define_bulk_copy(const ir::TensorMap& map);
/// What those need.
extern const char* const hopper_prelude;

}  // namespace cj::cuda
