// One way through a sparse convolution, whatever the numbers of entries. It cuts the problem into pieces, and scatters
// each, or expands it and has the dense solvers plan it.
#pragma once

#include "templates/conv/sparse/pieces.h"

namespace cj::conv {

struct Route {
  const SparseConvolution& sparse;
  Target target;
  int64_t piece_bytes;
  bool scatters = false;
  double filter_density = 1;  // that the kernel is planned for; below 1 it is the pruned one

  /// With this share of the source's elements present. Its cycles are infinite if the route does not suit.
  Outline outline(double density) const;
  /// A constant sparse filter has been expanded already, and is that of `memory.dense`.
  void write(const SparseMemory& memory) const;

 private:
  const char* name() const { return scatters ? "scatter" : filter_density < 1 ? "pruned_pieces" : "pieces"; }
  bool expands_filter() const { return sparse.is_w_sparse && !sparse.conv.is_filter_constant; }
  bool is_whole() const { return sparse.conv.pixels() == 0 || (!sparse.has_sparse_activations() && !expands_filter()); }
  Layout partial_layout() const { return dense_layout(sparse.conv.w.extents, sparse.filter_order()); }
  Plan whole() const;
  Piece prepared(Piece piece) const;
  void write_pieces(const SparseMemory& memory) const;
  void write_piece(const SparseMemory& memory, const Piece& piece, const Address& filter) const;
};

/// Whether the sums of a scatter are short enough.
bool can_scatter(const SparseConvolution& sparse, const Convolution& piece);
void count_scatter(const Tally& tally, const SparseConvolution& sparse, const Convolution& piece, double entries);

/// Within a task. `context` has the piece's tensors but for the source, and a filter that it writes is in
/// `filter_order`.
void scatter(const SparseConvolution& sparse, const Context& context, const Csr& source, const Box& box);

}  // namespace cj::conv
