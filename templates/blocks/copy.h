// Moving boxes between layouts, with transposes in registers where the fast dimensions differ.
#pragma once

#include "compiler/target/target.h"
#include "templates/blocks/tensor.h"

namespace cj {

/// The narrowest vector that holds `elements`, or else the target's widest.
Type vector_for(const Target& target, ir::Scalar scalar, int64_t elements);

/// The same elements in longer rows, where each row goes on into the next in all of `layouts`.
Extents joined_rows(Extents extents, const std::vector<const Layout*>& layouts);

using Sink = std::function<void(Value, const Lanes&)>;

/// Hands all of a box to `sink`, in vectors that run along the fastest dimension of `destination`.
void read_box(const Target& target, ir::Scalar scalar, const Tensor& source, const Box& box, const Layout& destination,
              const Sink& sink);
void copy_box(const Target& target, ir::Scalar scalar, const Tensor& source, Box box, const Tensor& destination,
              double accumulate = 0);
/// Covers a box with vectors along the layout's fastest dimension.
void for_each_vector(Builder& builder, const Target& target, ir::Scalar scalar, const Layout& layout, const Box& box,
                     const std::function<void(Type, const Lanes&)>& body);
void clear_box(const Target& target, ir::Scalar scalar, const Tensor& tensor, const Box& box);

/// The cycles that `copy_box` takes for a box with these extents, when all is in the nearest cache.
double copy_cycles(const Target& target, ir::Scalar scalar, const Layout& source, Extents extents,
                   const Layout& destination);

}  // namespace cj
