// The skeleton of every product: a register tile of sums, one operand broadcast and one in vectors.
#pragma once

#include "compiler/target.h"
#include "templates/tensor.h"

namespace cj {

class RegisterTile {
 public:
  /// Starts at zero.
  RegisterTile(Builder& builder, Type type, int64_t rows, int64_t vectors);

  Value sum(int64_t row, int64_t vector) const { return sums_[row * vectors_ + vector]; }

  /// Adds `scalar` times each of `vectors` to a row.
  void add_products(int64_t row, const Address& scalar, const std::vector<Value>& vectors) const;
  /// Loads one vector for each column of the tile, from consecutive memory.
  std::vector<Value> load_vectors(const Address& first) const;

 private:
  Builder& builder_;
  Type type_;
  int64_t vectors_;
  std::vector<Value> sums_;
};

/// The most rows for which the sums, the vectors and one broadcast fit the registers.
int64_t max_tile_rows(const Target& target, int64_t vectors);

/// Adds what `term` adds for each index, through a tree of partial sums with at most `branches` terms.
void add_in_tree(Value sum, const Span& span, int64_t branches, const std::function<void(Value, const Index&)>& term);
/// The sum of all lanes, in each.
Value sum_of_lanes(Value value);

/// Memory that will be needed soon, and that a reduction fetches little by little as it goes.
struct Lookahead {
  Address start;
  int64_t elements_per_step;
  int cache_level = 2;
};

/// Runs `body` for each step of a reduction into a tile of `sums` registers, unrolled enough to hide the loop.
void reduce(Builder& builder, ir::Scalar scalar, int64_t steps, int64_t sums, const std::vector<Lookahead>& lookaheads,
            const Builder::IndexedBody& body);

}  // namespace cj
