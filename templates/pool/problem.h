#pragma once

#include "templates/operator/problem.h"
#include "templates/pool/sparse.h"

namespace cj::pool {

class PoolingProblem final : public Problem {
 public:
  /// `words` are those after the operator's name.
  PoolingProblem(Words words, Kind kind);

  double operations() const override;
  std::vector<Candidate> candidates(const Target& target, size_t limit) const override;

  Pooling pool;

 private:
  void write(const Operands& operands, const Target& target, std::string_view schedule) const override;
  SparsePooling sparse() const { return {pool, is_sparse("x"), is_sparse("dy")}; }
};

}  // namespace cj::pool
