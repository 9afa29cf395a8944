// The skeleton of every product: a register tile of sums, one operand broadcast and one in vectors.
#pragma once

#include "compiler/target/target.h"
#include "templates/blocks/multiplier.h"
#include "templates/blocks/tensor.h"

namespace cj {

/// Memory that will be needed soon, and that a reduction fetches little by little as it goes.
struct Lookahead {
  Address start;
  int64_t elements_per_step;
  int cache_level = 2;
};

/// Each addition may round the same way, as it does when all terms are alike. After this many, the error of a running
/// sum can reach the bound on a single output.
constexpr int64_t most_roundings(ir::Scalar scalar) {
  if (scalar == ir::Scalar::u32) return int64_t{1} << 56;  // it never rounds
  return scalar == ir::Scalar::f64 ? 9000 : ir::is_half(scalar) ? 100'000 : 1670;
}
/// The terms in one part of a longer sum. The other roundings are left for adding the parts.
constexpr int64_t most_terms_in_part(ir::Scalar scalar) { return most_roundings(ir::arithmetic_of(scalar)) * 3 / 4; }

/// Where the sums so far wait while the next part is summed.
enum class Totals { in_scratch, in_registers };
/// Sums what `body` adds to `sums` from zero, and then adds that as one term.
void add_as_one_part(const std::vector<Value>& sums, const Builder::Body& body, Totals totals = Totals::in_scratch);
/// Calls `body` with all the steps at once, or with a part of them at a time if they add too many terms.
void add_in_parts(const std::vector<Value>& sums, int64_t steps, int64_t terms_per_step, const SpanBody& body,
                  Totals totals = Totals::in_scratch);

class RegisterTile {
 public:
  /// Starts at zero, or with the vectors at `start` in each row.
  RegisterTile(Builder& builder, Type type, int64_t rows, int64_t vectors, const Multiplier& multiplier = {},
               const std::optional<Address>& start = {});

  Value sum(int64_t row, int64_t vector) const { return sums_[row * vectors_ + vector]; }

  const std::vector<Value>& all() const { return sums_; }
  std::vector<Sum> results(const std::function<Lanes(int64_t row, int64_t vector)>& lanes_of) const;

  /// A loop whose steps each add so many terms to every sum, in parts if need be.
  void loop(int64_t steps, int64_t terms_per_step, const Builder::IndexedBody& body, bool partition = false) const;
  /// The same for the innermost loop, by way of `cj::reduce`.
  void reduce(int64_t steps, const std::vector<Lookahead>& lookaheads, const Builder::IndexedBody& body) const;

  /// Adds `factor` times each of `vectors` to a row.
  void add_products(int64_t row, Value factor, const std::vector<Value>& vectors) const;
  void add_products(int64_t row, const Address& factor, const std::vector<Value>& vectors) const {
    add_products(row, broadcast(factor), vectors);
  }
  Value broadcast(const Address& factor) const;
  Value load_vector(const Address& first, int64_t lanes) const;
  Value load_vector(const Address& first) const { return load_vector(first, type_.lanes); }
  /// Loads one vector for each column of the tile, from consecutive memory.
  std::vector<Value> load_vectors(const Address& first) const;

 private:
  Builder& builder_;
  Type type_;
  Multiplier multiplier_;
  int64_t vectors_;
  std::vector<Value> sums_;
};

/// Adds what `term` adds for each index, through a tree of partial sums with at most `branches` terms.
void add_in_tree(Value sum, const Span& span, int64_t branches, const std::function<void(Value, const Index&)>& term);
/// All lanes combined, in each.
Value fold_lanes(Value value, Value (*combine)(Value, Value));
inline Value sum_of_lanes(Value value) { return fold_lanes(value, ir::operator+); }
/// Lane i is the sum of the lanes of `vector(i)`, for i below `count`. The other lanes are zero.
Value sums_of_lanes(const Target& target, Type type, int64_t count, const std::function<Value(int64_t)>& vector);

/// Runs `body` for each step of a reduction into a tile of `sums` registers, unrolled enough to hide the loop.
void reduce(Builder& builder, ir::Scalar scalar, int64_t steps, int64_t sums, const std::vector<Lookahead>& lookaheads,
            const Builder::IndexedBody& body);

}  // namespace cj
