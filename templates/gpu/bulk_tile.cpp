#include "templates/gpu/bulk_tile.h"

namespace cj::gpu {

const char* BulkTile::objection(const Factor& factor, int64_t rows) {
  if (!factor.is_mapped) {
    return "bulk copies need one group, no prologue, short strides and dilations, and channels last in multiples of 16 "
           "bytes, which staged=1 provides";
  }
  if (factor.is_deep) return nullptr;
  if (!ir::is_half(factor.scalar)) return "warpgroups transpose only the half types";
  return rows < line_length(factor.scalar) ? "a tile is narrower than a line" : nullptr;
}

BulkTile::BulkTile(Builder& builder, const Factor& factor, int64_t rows, int64_t copies, const char* name,
                   const Index& first_row)
    : builder_(builder),
      factor_(factor),
      rows_(rows),
      copies_(copies),
      length_(line_length(factor.scalar)),
      memory_(builder.shared(name, factor.scalar, copies * rows * length_)),
      first_rows_{first_row} {
  // Boxes past the last repeat it, and their sums are dropped.
  for (int64_t box = 1; !factor.is_deep && box < rows / length_; ++box)
    first_rows_.push_back(builder.min(builder.divide(first_row, length_) + box, (factor.rows - 1) / length_) * length_);
}

void BulkTile::fill(const Index& round, const Index& first_depth) const {
  for (int64_t box = 0; const Index& row : first_rows_) {
    auto [map, starts] = factor_.is_deep ? factor_.locate(row, first_depth) : factor_.locate(first_depth, row);
    map.lines = static_cast<int>(factor_.is_deep ? rows_ : length_);
    builder_.bulk_copy({copy_for(round) + box++ * length_ * length_, std::move(map), std::move(starts), round});
  }
}

ir::Matrix BulkTile::matrix(const Index& round, const Index& row, const Index& depth, int64_t rows) const {
  const Address first = copy_for(round) + row * length_;
  const auto count = static_cast<int>(rows), length = static_cast<int>(length_);
  return factor_.is_deep ? ir::Matrix{first + depth, count, length, 1, true}
                         : ir::Matrix{first + depth * length, count, 1, length, true, length * length};
}

}  // namespace cj::gpu
