// Pooling of operands in compressed sparse rows. A few planes at a time are expanded, and meet the dense kernel.
#pragma once

#include "templates/blocks/csr.h"
#include "templates/pool/pooling.h"

namespace cj::pool {

struct SparseSite {
  Builder& builder;
  Target target;
  const Site& dense;
  std::optional<Csr> x, dy;
};

struct SparsePooling {
  const Pooling& pool;
  bool is_x_sparse, is_dy_sparse;

  Workload workload(const Target& target) const { return pool.workload(target); }
};

Menu<SparsePooling, SparseSite> menu_for(const SparsePooling& sparse);

}  // namespace cj::pool
