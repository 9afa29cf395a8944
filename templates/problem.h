// What the rest of the library sees of an operator.
#pragma once

#include <memory>

#include "compiler/ir/ir.h"
#include "compiler/target.h"
#include "templates/layout.h"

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

  bool is_tensor() const { return role != Role::packed && role != Role::scratch; }
  size_t bytes() const { return is_tensor() ? layout.span() * ir::bytes_of(scalar) : shape.front(); }
};

/// A schedule that suits a problem, with the cycles that the cost model expects of it.
struct Candidate {
  std::string schedule;
  double cycles = 0;
};

/// A valid problem of some operator.
class Problem {
 public:
  virtual ~Problem() = default;

  virtual std::string canonical() const = 0;
  virtual std::vector<Argument> arguments() const = 0;
  /// Multiplications and additions in the operator's definition, whatever the algorithm.
  virtual double operations() const = 0;

  /// The best `limit` schedules by their estimates, best first. There is always at least one.
  virtual std::vector<Candidate> candidates(const Target& target, size_t limit) const = 0;
  /// Throws if the schedule is malformed or does not suit the problem.
  virtual ir::Program build(std::string_view schedule, const Target& target) const = 0;
};

std::unique_ptr<const Problem> parse_problem(std::string_view text);

}  // namespace cj
