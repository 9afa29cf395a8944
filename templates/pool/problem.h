#pragma once

#include "templates/operator/problem.h"
#include "templates/pool/pooling.h"

namespace cj::pool {

class PoolingProblem final : public Problem {
 public:
  /// `words` are those after the operator's name.
  PoolingProblem(Words words, Kind kind);

  double operations() const override;
  Plans<Operands> plans(const Target& target, const Query& query) const override;

  Pooling pool;
};

}  // namespace cj::pool
