// What a convolution's plans are given when they write their code.
#pragma once

#include "templates/blocks/sink.h"
#include "templates/conv/convolution.h"
#include "templates/plan/variant.h"

namespace cj::conv {

struct Context;

/// Where the tensors start. Each plan knows their layouts in its own problem.
struct Memory {
  Builder& builder;
  Address x, w, y;
  std::vector<Address> operands;  // of the epilogue
  int packed_argument;
  std::optional<Address> needs_plain_sums{};  // see screen.h
  std::vector<Address> prologue_operands{};

  /// For a part of `conv`, whose tensors start at these elements.
  Memory from(const Convolution& conv, const Point& first_x, const Point& first_w, const Point& first_y) const;
  Memory transposed() const { return {builder, y, w, x, operands, packed_argument, needs_plain_sums}; }
  Context with(const Convolution& conv, const Target& target) const;
};

/// A problem together with its memory.
struct Context {
  Builder& builder;
  const Target& target;
  const Convolution& conv;
  Tensor x, w, y;
  Destination result;
  int packed_argument;
  std::optional<Address> needs_plain_sums;
  std::vector<Tensor> prologue_operands{};

  /// Of x, after the prologue.
  Value input(Type type, const Lanes& lanes) const;
  /// w, where only the filters of this group are in their places.
  Tensor filters_of(const Index& group) const { return {w.builder, w.base + group * conv.group_skew, w.layout}; }

  /// Room for the filter as the variant wants it: in `packed` if it is constant, else in scratch.
  /// `arrangement` holds all that decides its bytes, other than the filter itself.
  Address filter_memory(int64_t elements, std::string_view arrangement, std::optional<ir::Scalar> scalar = {}) const;
  /// A dense copy of w, in that memory.
  Tensor copy_of_filter(const Order& order) const;
  ir::Phase filter_phase() const { return conv.is_filter_constant ? ir::Phase::prepare : ir::Phase::run; }
};

using Plan = cj::Plan<Memory>;
using Plans = cj::Plans<Memory>;
using Variant = cj::Variant<Convolution, Memory>;

extern const Variant plain, fill, direct, planar, depthwise, winograd, pruned, matrix, integer_winograd;  // for y
extern const Variant gather, spread;                                                                      // for x
namespace gradient {
extern const Variant plain, direct, lanewise, winograd;  // for w
}
namespace threaded {
extern const Variant gemm, direct, spread, lanewise;  // on a GPU: for y or w, for y, for x, and for w
}

}  // namespace cj::conv
