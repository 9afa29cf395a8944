#pragma once

#include "templates/blocks/tensor.h"
#include "templates/conv/convolution.h"
#include "templates/plan/variant.h"

namespace cj::conv {

/// The program that a variant writes, and the tensors that it works on.
struct Site {
  Builder& builder;
  Target target;
  const Convolution& conv;
  Tensor x, w, y;
  std::optional<Tensor> bias, residual;
  int packed_argument;
  std::optional<Address> needs_plain_sums{};  // see screen.h

  /// With the layouts of another convolution.
  Site for_same_memory(const Convolution& other) const;
  /// w, where only the filters of this group are in their places.
  Tensor filters_of(const Index& group) const { return {w.builder, w.base + group * conv.group_skew, w.layout}; }

  /// Room for the filter as the variant wants it: in `packed` if it is constant, else in scratch.
  /// `arrangement` holds all that decides its bytes, other than the filter itself.
  Address filter_memory(int64_t elements, std::string_view arrangement, std::optional<ir::Scalar> scalar = {}) const;
  /// A dense copy of w, in that memory.
  Tensor copy_of_filter(const Order& order) const;
  ir::Phase filter_phase() const { return conv.is_filter_constant ? ir::Phase::prepare : ir::Phase::run; }
};

using Variant = cj::Variant<Convolution, Site>;
using Menu = cj::Menu<Convolution, Site>;

extern const Variant plain, fill, direct, planar, depthwise, winograd, pruned;  // for y
extern const Variant gather, spread;                                            // for x
namespace gradient {
extern const Variant plain, direct, lanewise, winograd;  // for w
}
namespace threaded {
extern const Variant gemm, direct, spread, lanewise;  // on a GPU: for y or w, for y, for x, and for w
}

}  // namespace cj::conv
