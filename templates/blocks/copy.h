// Moving boxes between layouts, with transposes in registers where the fast dimensions differ.
#pragma once

#include "templates/blocks/tensor.h"
#include "templates/plan/cost.h"

namespace cj {

/// The narrowest vector that holds `elements`, or else the target's widest.
Type vector_for(const Target& target, ir::Scalar scalar, int64_t elements);

constexpr int64_t line_elements(ir::Scalar scalar) { return cache_line_bytes / ir::bytes_of(scalar); }
/// At least `elements`. Rows of an odd number of cache lines are spread over all of a cache's sets.
constexpr int64_t odd_lines(ir::Scalar scalar, int64_t elements) {
  return (ceil_divide(elements, line_elements(scalar)) | 1) * line_elements(scalar);
}

/// The same elements in longer rows, where each row goes on into the next in all of `layouts`.
Extents joined_rows(Extents extents, const std::vector<const Layout*>& layouts);

/// Channels first. Large planes lie an odd number of lines apart, since transposes and tiles walk across them.
Layout spread_planes(ir::Scalar scalar, const Extents& extents);
/// With room for whole vectors along its fastest dimension.
Layout buffer_layout(Type type, int along, Extents box);
Tensor task_buffer(Builder& builder, const std::string& name, ir::Scalar scalar, const Layout& layout);

/// Hands all of a box to `take`, in vectors that run along the fastest dimension of `destination`.
void read_box(const Target& target, ir::Scalar scalar, const Tensor& source, const Box& box, const Layout& destination,
              const std::function<void(Value, const Lanes&)>& take);
void copy_box(const Target& target, ir::Scalar scalar, const Tensor& source, Box box, const Tensor& destination,
              double accumulate = 0);
/// Covers a box with vectors along the layout's fastest dimension.
void for_each_vector(Builder& builder, const Target& target, ir::Scalar scalar, const Layout& layout, const Box& box,
                     const std::function<void(Type, const Lanes&)>& body);
void clear_box(const Target& target, ir::Scalar scalar, const Tensor& tensor, const Box& box);

/// The instructions of `copy_box`, for a box with these extents.
void count_copy(const Tally& tally, ir::Scalar scalar, const Layout& source, Extents extents,
                const Layout& destination);

}  // namespace cj
