#pragma once

#include "templates/gpu/factor.h"

namespace cj::gpu {

/// The elements in a bulk copy's line, which is also the depth of a step.
constexpr int64_t line_length(ir::Scalar scalar) { return ir::line_bytes / ir::bytes_of(scalar); }

/// A ring of copies of a factor's tile in shared memory, which bulk copies fill and warpgroups read.
class BulkTile {
 public:
  static const char* objection(const Factor& factor, int64_t rows);

  /// The task's rows start at `first_row`.
  BulkTile(Builder& builder, const Factor& factor, int64_t rows, int64_t copies, const char* name,
           const Index& first_row);

  /// The bulk copies that one filling takes.
  int boxes() const { return static_cast<int>(first_rows_.size()); }
  void fill(const Index& round, const Index& first_depth) const;
  /// Unless the factor is deep, `row` is a multiple of the line's length.
  ir::Matrix matrix(const Index& round, const Index& row, const Index& depth, int64_t rows) const;

 private:
  Address copy_for(const Index& round) const { return memory_ + builder_.modulo(round, copies_) * (rows_ * length_); }

  Builder& builder_;
  const Factor& factor_;
  int64_t rows_, copies_, length_;
  Address memory_;
  std::vector<Index> first_rows_;  // by box
};

}  // namespace cj::gpu
