#pragma once

#include <limits>
#include <vector>

#include "compiler/support/integers.h"

namespace cj::ir {

/// An integer bound by a stage, a loop or a let. Inner bindings have higher numbers.
enum class Variable : int {};

/// The integers from `min` to `max`, both included.
struct Range {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();

  bool empty() const { return min > max; }
  bool contains(int64_t value) const { return min <= value && value <= max; }
  bool contains(Range other) const { return min <= other.min && other.max <= max; }
  bool operator==(const Range&) const = default;
};

Range intersect(Range a, Range b);

/// A constant plus a sum of coefficient * variable. Arithmetic that overflows throws.
class Index {
 public:
  struct Term {
    Variable variable;
    int64_t coefficient;
    bool operator==(const Term&) const = default;
  };

  Index(int64_t constant = 0) : constant_(constant) {}
  Index(Variable variable) : terms_{{variable, 1}} {}

  int64_t constant() const { return constant_; }
  /// Outermost variable first; no coefficient is zero.
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }
  /// The greatest common divisor of the coefficients, or 0 if there are none.
  int64_t granularity() const;

  /// Adds `factor * other`.
  Index& add(const Index& other, int64_t factor = 1);
  Index& add_term(Variable variable, int64_t coefficient);
  bool operator==(const Index&) const = default;

 private:
  int64_t constant_ = 0;
  std::vector<Term> terms_;
};

Index operator+(Index a, const Index& b);
Index operator-(Index a, const Index& b);
Index operator*(const Index& a, int64_t factor);
/// Rounds down. The divisor divides every coefficient.
Index affine_quotient(const Index& index, int64_t divisor);

/// The values that `index` can take, given the range of each variable.
Range range_of(const Index& index, const std::vector<Range>& ranges);

/// Machines divide toward zero. A dividend with a multiple of the divisor added is never negative, and rounds down.
struct LiftedDividend {
  LiftedDividend(const Index& original, int64_t divisor, const std::vector<Range>& ranges);

  int64_t excess;  // in the quotient
  Index index;
};

enum class IndexOp { divide, modulo, min, max };  // division rounds down, by a positive constant

int64_t evaluate(IndexOp op, int64_t a, int64_t b);
Range range_of(IndexOp op, Range a, Range b);

}  // namespace cj::ir
