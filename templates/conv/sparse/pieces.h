// A sparse convolution cut into small dense ones.
#pragma once

#include "templates/conv/sparse/sparse.h"

namespace cj::conv {

struct Piece {
  Convolution conv;  // on the boxes; that of a sparse tensor is row-major
  Box x, w, y;       // in the whole tensors
};

class Pieces {
 public:
  /// What a piece holds in scratch is about `bytes`, but at least a window's rows of an image, and a group's filter.
  Pieces(const SparseConvolution& sparse, const Target& target, int64_t bytes, bool holds_anchor);

  const Grid& grid() const { return grid_; }
  Piece at(const Grid::Spans& spans) const;
  Piece largest() const { return at({Span{0, channels_}, {0, images_}, {0, rows_}}); }
  /// How many of the largest have as much work as all.
  double count() const;

 private:
  int64_t channels_for(int64_t bytes, int64_t tasks) const;
  void cut_channels(Piece& piece, const Span& channels) const;
  void cut_rows(Piece& piece, const Span& rows) const;

  const SparseConvolution& sparse_;
  int axis_;                          // the outermost spatial dimension, along which rows are counted
  int64_t channels_, images_, rows_;  // of the anchor, in a piece
  Grid grid_{{}, 1};
};

}  // namespace cj::conv
