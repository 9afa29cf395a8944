#include "compiler/ir/index.h"

#include <algorithm>
#include <numeric>

namespace cj::ir {

Range intersect(Range a, Range b) { return {std::max(a.min, b.min), std::min(a.max, b.max)}; }

int64_t Index::granularity() const {
  int64_t divisor = 0;
  for (const Term& term : terms_) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

Index& Index::add(const Index& other, int64_t factor) {
  constant_ = checked_add(constant_, checked_multiply(other.constant_, factor));
  for (const Term& term : other.terms_) add_term(term.variable, checked_multiply(term.coefficient, factor));
  return *this;
}

Index& Index::add_term(Variable variable, int64_t coefficient) {
  if (coefficient == 0) return *this;
  if (terms_.empty()) terms_.reserve(6);  // spares most addresses a second allocation
  const auto place = std::ranges::lower_bound(terms_, variable, {}, &Term::variable);
  if (place == terms_.end() || place->variable != variable) {
    terms_.insert(place, {variable, coefficient});
  } else {
    place->coefficient = checked_add(place->coefficient, coefficient);
    if (place->coefficient == 0) terms_.erase(place);
  }
  return *this;
}

Index operator+(Index a, const Index& b) {
  a.add(b);
  return a;
}

Index operator-(Index a, const Index& b) {
  a.add(b, -1);
  return a;
}

Index operator*(const Index& a, int64_t factor) {
  Index product;
  product.add(a, factor);
  return product;
}

Range range_of(const Index& index, const std::vector<Range>& ranges) {
  Range sum{index.constant(), index.constant()};
  for (const auto& [variable, coefficient] : index.terms()) {
    const Range range = ranges[static_cast<int>(variable)];
    const int64_t at_min = checked_multiply(coefficient, range.min);
    const int64_t at_max = checked_multiply(coefficient, range.max);
    sum = {checked_add(sum.min, std::min(at_min, at_max)), checked_add(sum.max, std::max(at_min, at_max))};
  }
  return sum;
}

Index affine_quotient(const Index& index, int64_t divisor) {
  Index quotient = floor_divide(index.constant(), divisor);
  for (const auto& [variable, coefficient] : index.terms()) quotient.add_term(variable, coefficient / divisor);
  return quotient;
}

LiftedDividend::LiftedDividend(const Index& original, int64_t divisor, const std::vector<Range>& ranges)
    : excess(std::max<int64_t>(0, -floor_divide(range_of(original, ranges).min, divisor))),
      index(original + checked_multiply(excess, divisor)) {}

int64_t evaluate(IndexOp op, int64_t a, int64_t b) {
  switch (op) {
    case IndexOp::divide: return floor_divide(a, b);
    case IndexOp::modulo: return floor_modulo(a, b);
    case IndexOp::min: return std::min(a, b);
    case IndexOp::max: break;
  }
  return std::max(a, b);
}

Range range_of(IndexOp op, Range a, Range b) {
  const bool wraps = op == IndexOp::modulo && floor_divide(a.min, b.min) != floor_divide(a.max, b.min);
  if (wraps) return {0, b.min - 1};
  return {evaluate(op, a.min, b.min), evaluate(op, a.max, b.max)};
}

}  // namespace cj::ir
