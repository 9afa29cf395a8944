#pragma once

#include "templates/blocks/csr.h"
#include "templates/blocks/patches.h"
#include "templates/plan/variant.h"

namespace cj::pool {

enum class Kind { max, average, norm };
/// A flat index is a position in its plane. A compact one is the number of a tap, in row-major order.
enum class Indices { flat, compact, none };

struct Pooling {
  Kind kind = Kind::max;
  bool is_backward = false;
  ir::Scalar scalar = ir::Scalar::f32;
  int64_t zero = 0;  // of an 8-bit average
  AllBins bins;
  Indices indices = Indices::none;
  Divisor divisor = Divisor::valid;
  double given_divisor = 1;
  double p = 2, eps = 0;
  double accumulate = 0;
  Extents inputs{}, outputs{};
  Layout large, small;                   // of x and y, or in the backward pass of dx and dy
  std::optional<Layout> saved_x, marks;  // x in a backward pass that reads it, and the argument `indices`
  bool is_x_sparse = false, is_dy_sparse = false;

  double taps() const;
  /// Powers above the fourth would overflow, so they are taken of inputs over the window's largest.
  bool is_scaled() const { return kind == Kind::norm && p > 4; }
  /// Whether the maximum's place is wanted, for the caller or for the gradient.
  bool finds_places() const { return kind == Kind::max && is_backward == (indices == Indices::none); }
  /// Whether a lone window is large enough for its vectors to need the registers that its rows' results would take.
  bool folds_at_once() const { return !finds_places() && 16 < taps() && taps() <= 256; }
  /// Of the arithmetic: f64 wherever f32 would lose an index or accuracy.
  ir::Scalar working_scalar(const Target& target) const;
  /// What one step along an axis adds to an index.
  int64_t index_step(int d) const;
  Workload workload(const Target& target) const;
};

struct Tensors {
  Builder& builder;
  Tensor large, small;
  std::optional<Tensor> saved_x, marks;
  std::optional<Csr> sparse_x, sparse_dy;
};

using Variant = cj::Variant<Pooling, Tensors>;
extern const Variant plain, tiled, runs, max_scatter, average_scatter;
namespace threaded {
extern const Variant plain, patches;  // on a GPU
}

Plans<Tensors> choose_variant(const Pooling& pool, const Target& target, const Query& query);
/// It returns nothing if it declines.
Plans<Tensors> split_columns(const Pooling& pool, const Target& target, const Query& query);
/// Asks both.
Plans<Tensors> solve(const Pooling& pool, const Target& target, const Query& query);
/// The same where x or dy is in compressed sparse rows.
Plans<Tensors> solve_sparse(const Pooling& pool, const Target& target, const Query& query);

}  // namespace cj::pool
