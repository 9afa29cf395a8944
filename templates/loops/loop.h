// The operators `map`, `sum`, `max` and `resample`. With convolution and pooling they make up a model.
#pragma once

#include "templates/loops/expression.h"
#include "templates/loops/view.h"
#include "templates/operator/problem.h"

namespace cj::loops {

struct Loop {
  enum class Kind { map, sum, max, resample };
  static constexpr std::array<std::string_view, 4> names{"map", "sum", "max", "resample"};
  /// Its view starts at the argument's first element.
  struct Operand {
    ir::Scalar scalar;
    View view;
  };

  Kind kind = Kind::map;
  Shape shape;  // to which the expression's operands are broadcast; of `resample`, the result's
  /// The inputs, then the result. Those of `resample` are x, a row of positions for each result, and perhaps weights.
  std::vector<Operand> operands;
  Expression expression = Expression::copy();
  double scale = 1;  // of a sum
  int axis = 0;      // of `resample`

  bool reduces() const { return kind == Kind::sum || kind == Kind::max; }
  /// Whether an operand is one of the tables of `resample`.
  bool is_table(size_t operand) const { return kind == Kind::resample && 0 < operand && operand + 1 < operands.size(); }
  ir::Scalar arithmetic() const;
  std::string name_of(size_t operand) const;

  /// `words` are those after the operator's name.
  static Loop parse(Kind kind, Words words);
  /// Kernels are cached by this text, so it tells the loop from any that needs other code.
  std::string spell() const;
};

/// The result of a map may have the same memory as an input that lies as it does.
std::unique_ptr<const Problem> problem_of(Loop loop);

}  // namespace cj::loops
