// Indices as C++ expressions, in 32 bits wherever their ranges prove that enough.
#pragma once

#include <functional>
#include <string>

#include "compiler/ir/ir.h"

namespace cj::cuda {

/// The terms of the variables before `first_inner`, and those of the rest. Neither has the constant.
std::pair<ir::Index, ir::Index> split(const ir::Index& index, ir::Variable first_inner);

class IndexWriter {
 public:
  explicit IndexWriter(const ir::Program& program) : program_(program), multiples_(program.ranges.size(), 1) {}

  static std::string name(ir::Variable variable) { return "i" + std::to_string(static_cast<int>(variable)); }
  /// With its type.
  std::string declaration(ir::Variable variable) const;
  /// A counter also holds the bounds of its loop.
  std::string counter(const ir::Loop& loop) const;

  std::string text(const ir::Index& index) const;
  std::string text(const ir::Condition& condition) const;
  /// Has an expression evaluated before a loop, and returns its name.
  using Hoist = std::function<std::string(const std::string&)>;
  /// Whether all hold, for a copy in the loop over `first_inner`.
  std::string text(std::span<const ir::Condition> conditions, ir::Variable first_inner, const Hoist& hoist) const;
  /// The value of the let's variable.
  std::string bind(const ir::Let& let);

  /// A number that divides every value of the index, or 0 if that is always 0.
  int64_t divisor_of(const ir::Index& index) const;

 private:
  bool is_short(const ir::Index& index) const;
  std::string quotient_or_remainder(const ir::Let& let) const;

  const ir::Program& program_;
  std::vector<int64_t> multiples_;  // by Variable: what is known to divide it
};

}  // namespace cj::cuda
