// Convolutions with operands in compressed sparse rows. A kernel has up to three routes, of which the numbers of
// entries choose one at run time: the entries of x or y are scattered, or pieces are expanded and meet a pruned
// filter, or they meet a dense one.
#pragma once

#include "templates/blocks/csr.h"
#include "templates/conv/variant.h"

namespace cj::conv {

/// Which of a convolution's tensors is computed from the other two.
enum class Result { y, x, w };

struct SparseConvolution {
  Convolution conv;  // a sparse tensor has the row-major layout
  Result result;
  bool is_x_sparse, is_w_sparse, is_y_sparse;

  Workload workload(const Target& target) const;
  bool has_sparse_activations() const { return is_x_sparse || is_y_sparse; }
  /// Pieces partition one of x and y, the anchor, and read the other, the source, with a halo.
  bool is_anchored_in_y() const { return result == Result::y || (result == Result::w && is_x_sparse); }
  const Layout& anchor() const { return is_anchored_in_y() ? conv.y : conv.x; }
  const Layout& source() const { return is_anchored_in_y() ? conv.x : conv.y; }
  /// The order of a filter whose vectors run along the anchor's channels.
  Order filter_order() const { return is_anchored_in_y() ? Order{1, 2, 3, 4, 0} : channels_last; }
};

struct SparseSite {
  Builder& builder;
  Target target;
  const Site& dense;
  std::optional<Csr> x, w, y;
  std::optional<Tensor> dbias;
};

std::vector<Candidate> sparse_candidates(const SparseConvolution& sparse, const Target& target, size_t limit);
void write_sparse(const SparseConvolution& sparse, const SparseSite& site, std::string_view schedule);

}  // namespace cj::conv
