// The GPU's skeleton for matrix products. A task has a tile of the result, and steps through the depth with
// both factors in shared memory. Each of its warps keeps a smaller tile of sums in registers.
#pragma once

#include "templates/gpu/cost.h"
#include "templates/gpu/factor.h"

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
  double spread = 1;                // the bytes of sectors that `finish` writes, for each byte of the result
  bool is_only_stored = false;      // by `finish`, in the factors' type

  /// Of the sums.
  ir::Scalar scalar() const { return ir::is_8_bit(a.scalar) ? ir::Scalar::u32 : ir::arithmetic_of(a.scalar); }
  int64_t depth() const { return std::max(a.depth, b.depth); }
};

class Gemm {
 public:
  static constexpr int64_t of_warps = 1, of_warpgroups = 2;
  static constexpr int64_t warpgroup_rows = 64;
  struct Choice {
    int64_t matrix;                // 0, or whose products the matrix units do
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
  bool is_bulk() const { return choice_.matrix == of_warpgroups; }
  int64_t copies() const { return std::min(2 + choice_.ahead, is_bulk() ? part_steps_ : INT64_MAX); }
  int64_t tile_bytes() const;
  /// Sums leave through shared memory, so many rows at a time, so that threads can write whole lines.
  int64_t piece_rows() const;
  ir::Scalar piece_scalar() const;
  int64_t piece_bytes(int64_t rows) const { return rows * piece_pitch() * ir::bytes_of(piece_scalar()); }
  int64_t shared_bytes() const { return std::max(tile_bytes(), piece_bytes(piece_rows())); }
  double tasks() const { return real(parts_) * real(product_.groups) * real(row_tiles_) * real(column_tiles_); }
  int64_t sums() const { return choice_.warp_rows * choice_.warp_columns / warp_threads; }  // of a thread
  int64_t registers() const;
  /// Of a thread's whole main loop.
  void add_steps(const Tally& tally, Demand& demand) const;
  void add_bulk_steps(const Tally& tally, Demand& demand) const;
  int64_t piece_pitch() const { return choice_.columns + (choice_.matrix ? 8 : type_.lanes); }

  const Product& product_;
  const Gpu& gpu_;
  Choice choice_;
  Type type_;  // a whole vector of sums
  int64_t threads_, row_tiles_, column_tiles_, steps_, part_steps_, parts_;
  Tile::Shape a_, b_;  // unless they come in bulk
};

}  // namespace cj::gpu
