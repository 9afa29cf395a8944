// The GPU's skeleton for matrix products. A task has a tile of the result, and steps through the depth with
// both factors in shared memory. Each of its warps keeps a smaller tile of sums in registers.
#pragma once

#include "templates/gpu/factor.h"
#include "templates/plan/cost.h"

namespace cj::gpu {

/// For each group, a times the transpose of b.
struct Product {
  using Finisher = std::function<void(Value, const Index& group, const Index& row, const Index& column)>;

  int64_t groups = 1;
  Factor a, b;
  int64_t rows = 1, columns = 1;    // of the result; a packed factor may have more
  int64_t run = 1;                  // columns that `finish` can take at once, from each multiple
  double memory_bytes = 0;          // of the factors and the result
  Finisher finish;                  // empty in an estimate
  int64_t longest_sum = INT64_MAX;  // in one part, to be accurate

  /// Of the sums.
  ir::Scalar scalar() const { return ir::is_8_bit(a.scalar) ? ir::Scalar::u32 : ir::arithmetic_of(a.scalar); }
  int64_t depth() const { return std::max(a.depth, b.depth); }
};

class Gemm {
 public:
  struct Choice {
    int64_t matrix;                // the matrix units multiply
    int64_t rows, columns, depth;  // of a task's tile
    int64_t warp_rows, warp_columns;
    int64_t parts;  // of the depth, whose sums a second stage adds in order
    int64_t ahead;  // the steps whose tiles are on their way, other than the next
  };

  static std::vector<Choice> propose(const Product& product, const Gpu& gpu, bool may_use_matrix_units);
  /// The other members need a choice that has none.
  static const char* objection(const Choice& choice, ir::Scalar scalar, const Gpu& gpu);

  Gemm(const Product& product, const Gpu& gpu, const Choice& choice);

  /// In the longest running sum.
  int64_t terms() const { return part_steps_ * choice_.depth + parts_; }
  const char* objection() const;
  void count(const Tally& tally) const;
  void build(Builder& builder) const;

 protected:
  int64_t copies() const { return 2 + choice_.ahead; }
  int64_t tile_bytes() const { return copies() * (a_.elements() + b_.elements()) * ir::bytes_of(a_.scalar); }
  /// Sums leave through shared memory, so many rows at a time, so that threads can write whole lines.
  int64_t piece_rows() const;
  int64_t shared_bytes() const {
    return std::max(tile_bytes(), piece_rows() * piece_pitch() * ir::bytes_of(type_.scalar));
  }
  double tasks() const { return real(parts_) * real(product_.groups) * real(row_tiles_) * real(column_tiles_); }
  int64_t registers() const;
  int64_t piece_pitch() const { return choice_.columns + (choice_.matrix ? 8 : type_.lanes); }

  const Product& product_;
  const Gpu& gpu_;
  Choice choice_;
  Type type_;  // a whole vector of sums
  int64_t threads_, row_tiles_, column_tiles_, steps_, part_steps_, parts_;
  Tile::Shape a_, b_;
};

/// The same factor, copied into the order that `choice` reads fastest.
Factor packed_shape(const Factor& factor, const Gemm::Choice& choice);
Factor pack(Builder& builder, ir::Phase phase, const Factor& factor, int64_t groups, const Gemm::Choice& choice,
            const std::function<Address(int64_t elements)>& allocate);

}  // namespace cj::gpu
