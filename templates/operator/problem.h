// What the rest of the library sees of an operator.
#pragma once

#include <memory>

#include "templates/blocks/csr.h"
#include "templates/plan/plan.h"
#include "templates/problem/argument.h"

namespace cj {

/// A problem's tensors in a program that is being written.
class Operands {
 public:
  Operands(Builder& builder, const std::vector<Argument>& arguments, double accumulate);

  int number_of(std::string_view name) const;
  std::optional<Tensor> find(std::string_view name) const;
  /// Of a sparse tensor, only the layout is of use.
  const Tensor& operator[](std::string_view name) const { return tensors_.at(number_of(name)); }
  const Tensor& operator[](int number) const { return tensors_.at(number); }
  std::optional<Csr> csr(std::string_view name) const;

  Builder& builder;
  const double accumulate;

 private:
  const std::vector<Argument>& arguments_;
  std::vector<Tensor> tensors_;
};

class Signature;

/// A valid problem of some operator.
class Problem {
 public:
  virtual ~Problem() = default;

  const std::string& canonical() const { return canonical_; }
  const std::vector<Argument>& arguments() const { return arguments_; }
  ir::Scalar scalar() const { return element_type(arguments_); }
  bool is_sparse(std::string_view tensor) const;
  bool is_sparse() const { return std::ranges::any_of(arguments_, &Argument::is_sparse); }
  double accumulate() const { return accumulate_; }
  /// Multiplications, additions and comparisons in the operator's definition, whatever the algorithm.
  virtual double operations() const = 0;

  /// There is always at least one. They need not clear the spare lanes of blocked outputs, nor count non-zeros.
  virtual Plans<Operands> plans(const Target& target, const Query& query) const = 0;
  /// The schedules of the best `limit` plans.
  std::vector<Candidate> candidates(const Target& target, size_t limit) const;
  /// Throws if the schedule is malformed or does not suit the problem.
  ir::Program build(std::string_view schedule, const Target& target) const;

 protected:
  /// Ends a constructor. The texts are the operator's own keys, each after a space.
  void adopt(Signature& signature, std::string_view name, std::string_view geometry = "", std::string_view rest = "");
  /// The same for a problem that spells itself. Its tensors get `scratch` after them.
  void adopt(std::string canonical, std::vector<Argument> tensors);

 private:
  std::string canonical_;
  std::vector<Argument> arguments_;
  double accumulate_ = 0;
};

}  // namespace cj
