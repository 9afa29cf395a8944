// One way through a sparse convolution, whatever the numbers of entries.
#pragma once

#include "templates/conv/sparse/pieces.h"

namespace cj::conv {

struct Route {
  const SparseConvolution& sparse;
  Target target;
  int64_t piece_bytes;
  bool scatters = false;
  double filter_density = 1;  // that the kernel is planned for; below 1 it is the pruned one

  /// With this share of the source's elements present. Infinite if the route does not suit.
  double cycles(double density) const;
  /// A constant sparse filter has been expanded already, and is that of `site.dense`.
  void write(const SparseSite& site) const;
};

}  // namespace cj::conv
