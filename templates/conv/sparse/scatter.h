// The route whose work follows the entries of the source. Each meets, for each tap, a row of the filter and a pixel of
// the anchor, and adds its product with one to the other.
#pragma once

#include "templates/conv/sparse/pieces.h"

namespace cj::conv {

struct ScatterCycles {
  double fixed, per_entry;  // of a piece
};
/// None if its sums would be too long.
std::optional<ScatterCycles> scatter_cycles(const SparseConvolution& sparse, const Target& target, const Piece& piece);

/// Within a task. `site` has the piece's tensors but for the source, and a filter that it writes is in `filter_order`.
void scatter(const SparseConvolution& sparse, const Site& site, const Csr& source, const Box& box);

}  // namespace cj::conv
