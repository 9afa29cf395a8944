#pragma once

#include <variant>

#include "templates/loops/function.h"

namespace cj::loops {

/// What one loop works out for each element: its steps in order, of which the last is the result.
struct Expression {
  struct Operand {
    size_t number;
  };
  struct Apply {
    Function function;              // `copy` casts to an integer
    std::vector<size_t> arguments;  // earlier steps
    Element element = Element::f32;
    bool wraps = false;  // around, as a cast from one integer type to a narrower one does
  };
  using Step = std::variant<Operand, double, Apply>;
  static constexpr size_t most_operands = 120, most_calls = 256;

  std::vector<Step> steps;
  bool needs_f64 = false;

  static Expression copy() { return {{Operand{0}}}; }
  /// Reads what `spell` writes, such as `sub(x0,x1);mul(t0,t0)`.
  static Expression parse(const Field& field);
  /// All but `needs_f64`.
  std::string spell() const;

  size_t operands() const;
  /// Whether its result is sure to be an integer of this type already.
  bool fits(ir::Scalar scalar) const;
  int operations() const;
  ir::Value write(ir::Builder& builder, ir::Type type, const std::function<ir::Value(size_t operand)>& load) const;
};

/// For an integer type, the nearest number toward zero that is in its range, and 0 for a NaN.
ir::Value fit_to(ir::Value x, ir::Scalar scalar);

}  // namespace cj::loops
