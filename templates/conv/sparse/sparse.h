// Convolutions with operands in compressed sparse rows. A kernel has up to three routes, of which the numbers of
// entries choose one at run time: the entries of x or y are scattered, or pieces are expanded and meet a pruned
// filter, or they meet a dense one.
#pragma once

#include "templates/blocks/csr.h"
#include "templates/conv/context.h"

namespace cj::conv {

struct SparseConvolution {
  Convolution conv;  // a sparse tensor has the row-major layout
  bool is_x_sparse, is_w_sparse, is_y_sparse;

  Workload workload(const Target& target) const { return conv.workload(target); }
  bool has_sparse_activations() const { return is_x_sparse || is_y_sparse; }
  /// Pieces partition one of x and y, the anchor, and read the other, the source, with a halo.
  bool is_anchored_in_y() const { return conv.result == Result::y || (conv.result == Result::w && is_x_sparse); }
  const Layout& anchor() const { return is_anchored_in_y() ? conv.y : conv.x; }
  const Layout& source() const { return is_anchored_in_y() ? conv.x : conv.y; }
  /// The order of a filter whose vectors run along the anchor's channels.
  Order filter_order() const { return is_anchored_in_y() ? Order{1, 2, 3, 4, 0} : channels_last; }
};

struct SparseMemory {
  Builder& builder;
  Memory dense;
  std::optional<Csr> x, w, y;
  std::optional<Tensor> dbias;
};

cj::Plans<SparseMemory> solve(const SparseConvolution& sparse, const Target& target, const Query& query);

}  // namespace cj::conv
