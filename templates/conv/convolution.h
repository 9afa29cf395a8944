#pragma once

#include "templates/conv/prologue.h"
#include "templates/plan/cost.h"
#include "templates/plan/schedule.h"
#include "templates/problem/epilogue.h"
#include "templates/problem/window.h"

namespace cj::conv {

enum class Math { fast, strict, tf32 };

/// Which of a convolution's tensors is computed from the other two.
enum class Result { y, x, w };

/// y is x correlated with w.
struct Convolution {
  Result result = Result::y;
  int axes = 2;                         // as the user wrote them
  ir::Scalar stored = ir::Scalar::f32;  // in the caller's tensors; if it has 8 bits, only in the input
  ir::Scalar scalar =
      ir::Scalar::f32;  // of the sums, and on a CPU of all scratch and packed filters but a dot product's
  int64_t zero = 0;     // of an 8-bit input
  int64_t groups = 1;
  Window window;
  Layout x, w, y;
  Epilogue epilogue;  // of the result
  Math math = Math::fast;
  bool is_filter_constant = false;
  double filter_density = 1;  // as planned for; below 1, the filter was expanded from sparse rows
  // The gradient of x sees the filter in another way.
  bool is_flipped = false;
  int64_t group_skew = 0;       // from each group's filters to the next, beyond what their stride gives
  double later_error_gain = 1;  // of an activation that another stage applies
  Prologue prologue{};

  bool operator==(const Convolution&) const = default;
  Workload workload(const Target& target) const;
  std::string spelling() const;
  const Layout& result_layout() const { return result == Result::y ? y : result == Result::x ? x : w; }
  /// Where w keeps a tap.
  ir::Index tap(int d, const ir::Index& i) const { return is_flipped ? ir::Index(window[d].kernel - 1) - i : i; }

  /// A causal layer is often written with that padding at both ends, and its last outputs dropped.
  bool may_be_causal(int d) const {
    return window[d].is_causal || (!is_flipped && window[d].kernel > 1 && window[d].pad == window[d].reach(1) - 1);
  }

  // Of one group.
  int64_t channels() const { return w.extents[dim::channel]; }
  int64_t filters() const { return w.extents[dim::batch] / groups; }
  bool is_depthwise() const { return channels() == 1 && filters() == 1; }

  int64_t taps() const { return w.extents[dim::depth] * w.extents[dim::height] * w.extents[dim::width]; }
  int64_t pixels() const {
    return y.extents[dim::batch] * y.extents[dim::depth] * y.extents[dim::height] * y.extents[dim::width];
  }
  int element_bytes() const { return ir::bytes_of(scalar); }
  int stored_bytes() const { return ir::bytes_of(stored); }
  bool is_integer() const { return scalar == ir::Scalar::u32; }
  /// Of an element of the result, as the cost model counts it.
  int result_bytes() const { return is_integer() ? 1 : element_bytes(); }
  /// Whether each access to the caller's tensors takes a conversion.
  bool converts() const { return stored != scalar; }
  double products() const;
  /// Of x, w and y together.
  double bytes() const;
  /// The extents of the padded input that a box of outputs reads, with the channels as they are given.
  Extents reach(Extents outputs) const;
  /// The share of the products that do not meet padding.
  double density() const;
  /// Whether running sums of this many terms, with their errors so amplified, stay well within the bound.
  bool is_accurate(int64_t terms, double amplification = 1) const;
  /// The same with factors that are rounded to TF32.
  bool is_accurate_in_tf32() const;
  /// In one running sum, whose error there grows with its length on any data.
  int64_t most_terms_in_matrix_units() const;
  /// How much the activation enlarges the error of a sum.
  double error_gain() const;
};

/// Keeps `count` indices along a dimension, `step` apart.
void slice(Layout& layout, int d, int64_t step, int64_t count);
/// The same for y and the operands of its epilogue.
void slice_outputs(Convolution& conv, int d, int64_t step, int64_t count);
/// Makes it a convolution with no channels, whose y gets only the epilogue.
void drop_products(Convolution& conv);

/// The gradient of x as a forward convolution: x and y are exchanged, and so are filters and channels. The window is
/// still that of the original.
Convolution transposed(const Convolution& conv);

/// The same computation on the same memory, in the form that the variants expect. The batch counts as
/// one more axis; axes are sorted as in y, joined where they can be, and moved toward the width.
Convolution simplified(const Convolution& conv, const Target& target);

}  // namespace cj::conv
