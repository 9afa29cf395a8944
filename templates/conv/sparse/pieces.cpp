#include "templates/conv/sparse/pieces.h"

namespace cj::conv {
namespace {

/// The part of `whole` that takes `share` of it, at least one unit.
int64_t part_of(int64_t whole, double share, int64_t unit = 1) {
  const auto size = static_cast<int64_t>(real(whole) * std::min(share, 1.0));
  return std::min(balanced_size(whole, size / unit * unit, unit), whole);
}

}  // namespace

Pieces::Pieces(const SparseConvolution& sparse, const Target& target, int64_t bytes, bool holds_anchor)
    : sparse_(sparse),
      axis_(rank - sparse.conv.axes),
      channels_(channels_for(bytes, sparse.has_sparse_activations() ? 1 : target.threads)),
      images_(sparse.anchor().extents[dim::batch]),
      rows_(sparse.anchor().extents[axis_]) {
  const Extents& anchor = sparse.anchor().extents;
  if (sparse.has_sparse_activations()) {
    const bool expands_anchor = sparse.is_x_sparse && sparse.is_y_sparse;
    const double held = volume(sparse.source().extents) + (holds_anchor || expands_anchor ? volume(anchor) : 0);
    const double share = std::min(real(bytes) / held / sparse.conv.element_bytes(), 1 / real(target.threads));
    images_ = part_of(anchor[dim::batch], share);
    if (sparse.conv.workload(target).is_ordinary) {
      // Every piece of x starts at the same phase of the stride.
      rows_ = part_of(rows_, share * real(anchor[dim::batch]),
                      sparse.is_anchored_in_y() ? 1 : sparse.conv.window[axis_].stride);
      const Piece piece = largest();
      if ((sparse.is_anchored_in_y() ? piece.x : piece.y).extents[axis_] >= sparse.source().extents[axis_])
        rows_ = anchor[axis_];
    }
  }
  grid_ = {{{anchor[dim::channel], channels_}, {anchor[dim::batch], images_}, {anchor[axis_], rows_}}, target.threads};
}

int64_t Pieces::channels_for(int64_t bytes, int64_t tasks) const {
  const Convolution& conv = sparse_.conv;
  const int64_t all = sparse_.anchor().extents[dim::channel];
  if (!sparse_.is_w_sparse || conv.is_filter_constant) return all;
  const double share = std::min(real(bytes) / volume(conv.w.extents) / conv.element_bytes(), 1 / real(tasks));
  constexpr int64_t whole_blocks = 16;
  if (conv.groups == 1) return part_of(all, share, whole_blocks);
  const bool is_blocked = conv.x.block > 1 || conv.y.block > 1 ||
                          std::ranges::any_of(conv.epilogue.operands, [](const Layout& one) { return one.block > 1; });
  return part_of(conv.groups, share, is_blocked ? whole_blocks : 1) * (all / conv.groups);
}

double Pieces::count() const {
  const Extents& anchor = sparse_.anchor().extents;
  return real(anchor[dim::channel]) / real(channels_) * real(anchor[dim::batch]) / real(images_) * real(anchor[axis_]) /
         real(rows_);
}

Piece Pieces::at(const Grid::Spans& spans) const {
  const Convolution& whole = sparse_.conv;
  Piece piece{whole, Box(whole.x.extents).with(dim::batch, spans[1]), Box(whole.w.extents),
              Box(whole.y.extents).with(dim::batch, spans[1])};
  if (channels_ < sparse_.anchor().extents[dim::channel]) cut_channels(piece, spans[0]);
  if (rows_ < sparse_.anchor().extents[axis_]) cut_rows(piece, spans[2]);
  const auto narrow = [](Layout& layout, const Box& box, bool is_sparse) {
    if (is_sparse) layout = dense_layout(box.extents, channels_first);
    layout.extents = box.extents;
    for (int d = 0; d < rank; ++d) layout.strides[d] = box.extents[d] > 1 ? layout.strides[d] : 0;
  };
  narrow(piece.conv.x, piece.x, sparse_.is_x_sparse);
  narrow(piece.conv.w, piece.w, sparse_.is_w_sparse);
  narrow(piece.conv.y, piece.y, sparse_.is_y_sparse);
  for (Layout& operand : piece.conv.epilogue.operands) narrow(operand, piece.y, false);
  return piece;
}

void Pieces::cut_channels(Piece& piece, const Span& channels) const {
  const Convolution& whole = sparse_.conv;
  const bool of_y = sparse_.is_anchored_in_y();
  if (whole.groups == 1) {
    (of_y ? piece.y : piece.x) = (of_y ? piece.y : piece.x).with(dim::channel, channels);
    piece.w = piece.w.with(of_y ? dim::batch : dim::channel, channels);
    return;
  }
  const int64_t in_group = of_y ? whole.filters() : whole.channels();
  const Index first = affine_quotient(channels.begin, in_group);
  piece.conv.groups = channels.size / in_group;
  const auto of_groups = [&](int64_t each) { return Span{first * each, piece.conv.groups * each}; };
  piece.x = piece.x.with(dim::channel, of_groups(whole.channels()));
  piece.y = piece.y.with(dim::channel, of_groups(whole.filters()));
  piece.w = piece.w.with(dim::batch, of_groups(whole.filters()));
}

void Pieces::cut_rows(Piece& piece, const Span& rows) const {
  const Axis& whole = sparse_.conv.window[axis_];
  Axis& axis = piece.conv.window[axis_];
  Index x = rows.begin, y = rows.begin;
  if (sparse_.is_anchored_in_y()) {
    x = whole.position(rows.begin, 0);
    axis.output = rows.size;
    axis.input = whole.reach(rows.size);
    axis.pad = 0;
  } else {
    // From the first window that can reach the rows, to the last.
    const int64_t lead = floor_divide(whole.pad - whole.reach(1) + 1, whole.stride);
    y = affine_quotient(rows.begin, whole.stride) + lead;
    axis.pad = whole.pad - lead * whole.stride;
    axis.input = rows.size;
    axis.output = (rows.size - 1 + axis.pad) / whole.stride + 1;
  }
  piece.x = piece.x.with(axis_, {x, axis.input});
  piece.y = piece.y.with(axis_, {y, axis.output});
}

}  // namespace cj::conv
