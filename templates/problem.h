// What the rest of the library sees of an operator.
#pragma once

#include <memory>

#include "compiler/target.h"
#include "templates/schedule.h"
#include "templates/tensor.h"

namespace cj {

enum class Role {
  input,
  constant,  // an input that only the prepare stages read
  output,
  packed,
  scratch,
};

struct Argument {
  std::string name;
  Role role = Role::input;
  // `packed` and `scratch` are bytes. The schedule decides how many, and their shape then holds that number.
  ir::Scalar scalar = ir::Scalar::f32;
  std::vector<int64_t> shape;  // logical
  Layout layout;
  int64_t index_bound = 0;  // of indices: those that mean something lie below it
  bool is_opaque = false;   // callers see only unaligned bytes
  int64_t opaque_bytes = 0;

  bool is_tensor() const { return role != Role::packed && role != Role::scratch; }
  bool is_filter() const { return name == "w" || name == "dw"; }
  bool serves(ir::Phase phase) const {
    return !is_tensor() || (role == Role::constant) == (phase == ir::Phase::prepare);
  }
  int alignment() const { return !is_tensor() ? cache_line_bytes : is_opaque ? 1 : ir::bytes_of(scalar); }
  size_t bytes() const { return is_tensor() ? layout.span() * ir::bytes_of(scalar) : shape.front(); }
};

/// A problem's tensors in a program that is being written.
class Operands {
 public:
  Operands(Builder& builder, const std::vector<Argument>& arguments);

  int number_of(std::string_view name) const;
  std::optional<Tensor> find(std::string_view name) const;
  const Tensor& operator[](std::string_view name) const { return tensors_.at(number_of(name)); }

  Builder& builder;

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
  double accumulate() const { return accumulate_; }
  /// Multiplications, additions and comparisons in the operator's definition, whatever the algorithm.
  virtual double operations() const = 0;

  /// The best `limit` schedules by their estimates, best first. There is always at least one.
  virtual std::vector<Candidate> candidates(const Target& target, size_t limit) const = 0;
  /// Throws if the schedule is malformed or does not suit the problem.
  ir::Program build(std::string_view schedule, const Target& target) const;

 protected:
  /// Ends a constructor. The texts are the operator's own keys, each after a space.
  void adopt(Signature& signature, std::string_view name, std::string_view geometry = "", std::string_view rest = "");

 private:
  /// Need not clear the spare lanes of blocked outputs.
  virtual void write(const Operands& operands, const Target& target, std::string_view schedule) const = 0;

  std::string canonical_;
  std::vector<Argument> arguments_;
  double accumulate_ = 0;
};

std::unique_ptr<const Problem> parse_problem(std::string_view text);

}  // namespace cj
