// Patches of a few pixels and vectors, for operators that treat each channel alone.
#pragma once

#include "templates/blocks/bins.h"
#include "templates/blocks/tensor.h"

namespace cj {

using AllBins = std::array<Bins, rank>;  // by dimension

/// A box of outputs as the inputs that it reads, or the reverse.
Box mapped(Builder& builder, const AllBins& bins, Box box, Span (Bins::*map)(Builder&, const Span&) const);

/// Cuts a box into patches of one plane. `lanes` are along the batch or the channels.
void for_each_patch(Builder& builder, const Box& box, int along, int64_t rows, int64_t columns, int64_t lanes,
                    const std::function<void(const Box&)>& body);

/// The vectors that cover a patch: by row, by column, then along the lanes.
std::vector<Lanes> vectors_of(const Box& patch, int along, Type type);

/// Visits each window that covers some of a patch of inputs. A use names a pixel of the patch and a tap of the
/// window, both in row-major order.
void for_each_covering_window(Builder& builder, const AllBins& bins, const Box& patch,
                              const std::function<bool(int d)>& unrolls,
                              const std::function<void(const Box&, const std::vector<Walk::Use>&)>& visit);

}  // namespace cj
