#pragma once

#include "templates/blocks/tensor.h"
#include "templates/loops/expression.h"
#include "templates/plan/cost.h"
#include "templates/problem/signature.h"

namespace cj::conv {

/// What is done to each element of x before it is padded and multiplied.
struct Prologue {
  /// Reads the key `prologue`, and adds the arguments that it names.
  static Prologue parse(Signature& signature);

  explicit operator bool() const { return expression != nullptr; }
  bool operator==(const Prologue&) const = default;
  /// `values` are those of x and then of the operands.
  Value apply(const std::vector<Value>& values) const;
  /// For one vector, with its loads.
  double instructions(int64_t lanes) const {
    return expression ? real(lanes * expression->operations() + 2 * std::ssize(operands)) : 0;
  }

  std::shared_ptr<const loops::Expression> expression;
  std::vector<Layout> operands;  // indexed as x is
};

}  // namespace cj::conv
