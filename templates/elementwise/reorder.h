#pragma once

#include "templates/operator/problem.h"

namespace cj {

/// A copy between layouts.
class ReorderProblem final : public Problem {
 public:
  explicit ReorderProblem(Words words);

  double operations() const override { return 0; }
  std::vector<Candidate> candidates(const Target& target, size_t limit) const override;

 private:
  void write(const Operands& operands, const Target& target, std::string_view schedule) const override;
};

}  // namespace cj
