// Problems and options as structs, for designated initializers. docs/problems.md gives their meaning.
// Later releases add fields and enumerators only at the ends.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace convjit {

enum class Pass { forward, backward, backward_data, backward_filter };  // the last two are for convolutions
enum class Type { f32, f64, f16, bf16, u8, s8, s32 };                   // the last is only for `y_type`
enum class Layout { nchw, nhwc, chwn, nchw8c, nchw16c };
enum class FilterLayout { oihw, ohwi, hwio, ihwo };
enum class Padding { valid, same, same_lower, causal };
enum class Rounding { floor, ceil, strict };
enum class Activation { none, relu, relu6, leaky_relu, sigmoid, tanh, silu, hardswish, gelu };
enum class Math { fast, strict, tf32 };
enum class Pooling { max, average, lp };
enum class Indices { none, flat, compact };
enum class Divisor { valid, padded, kernel };
enum class Backend { automatic, x86, interpreter, cuda, llvm };
enum class Isa {
  best,
  avx2,
  avx512,
  sm_75,
  sm_80,
  sm_86,
  sm_87,
  sm_89,
  sm_90,
  sm_100,
  sm_103,
  sm_120,
  x86_64,
  aarch64,
  sm_90a
};

enum class Extension { vnni, bf16, dotprod, amx };

/// One number for all spatial axes, or one for each.
struct PerAxis {
  PerAxis() = default;  // not given
  PerAxis(std::int64_t all) : numbers{all} {}
  PerAxis(std::initializer_list<std::int64_t> each) : numbers(each) {}
  PerAxis(std::vector<std::int64_t> each) : numbers(std::move(each)) {}
  std::vector<std::int64_t> numbers;
};

/// Padding that differs between the beginning and the end of an axis.
struct Sides {
  PerAxis begin = 0, end = 0;
};

/// A view: one stride for each logical dimension, in elements.
struct Strides {
  std::vector<std::int64_t> elements;
};

/// It applies only in a pass that reads the tensor, so that one descriptor serves all passes.
enum class Format { csr };

/// Overrides `layout` for a tensor and its gradient.
using Placement = std::variant<std::monostate, Layout, Strides, Format>;

struct Conv {
  std::vector<std::int64_t> input{};  // N, C and one to three spatial extents
  std::int64_t filters = 0;
  PerAxis kernel = 0;
  PerAxis stride = 1;
  PerAxis dilation = 1;
  std::variant<PerAxis, Sides, Padding> pad = Padding::valid;
  Rounding round = Rounding::floor;
  std::int64_t groups = 1;
  bool transposed = false;
  PerAxis output_pad = 0;  // if transposed
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  bool bias = false;
  bool residual = false;
  Activation act = Activation::none;
  std::optional<double> slope{};
  double accumulate = 0;
  Math math = Math::fast;
  bool constant_filter = false;
  std::variant<FilterLayout, Strides, Format> w_layout = FilterLayout::oihw;
  Placement x_layout{}, y_layout{}, residual_layout{};
  bool count_nonzeros = false;
  // For the 8-bit types.
  std::optional<Type> y_type{};
  std::optional<int> x_zero{}, y_zero{}, residual_zero{};
  std::optional<double> y_scale{}, residual_scale{};
  std::string prologue{};
  Placement x1_layout{}, x2_layout{}, x3_layout{}, x4_layout{};
};

/// Give `kernel`, or else `output` for adaptive bins.
struct Pool {
  Pooling kind = Pooling::max;
  std::vector<std::int64_t> input{};
  PerAxis kernel{}, stride{}, dilation{};
  std::optional<std::variant<PerAxis, Sides, Padding>> pad{};
  Rounding round = Rounding::floor;
  PerAxis output{};
  Indices indices = Indices::none;
  std::optional<std::variant<Divisor, int, std::int64_t, double>> divisor{};
  std::optional<double> p{}, eps{};
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  double accumulate = 0;
  Placement x_layout{}, y_layout{};
  bool count_nonzeros = false;
  std::optional<int> x_zero{};
};

struct Reorder {
  std::vector<std::int64_t> input{};
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  double accumulate = 0;
  Placement x_layout{}, y_layout{};
  bool count_nonzeros = false;
};

struct Pad {
  std::vector<std::int64_t> input{};
  std::variant<PerAxis, Sides> pad = PerAxis(0);
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  double accumulate = 0;
  Placement x_layout{}, y_layout{};
  bool count_nonzeros = false;
  std::optional<int> x_zero{};
};

struct Lrn {
  std::vector<std::int64_t> input{};
  std::int64_t size = 0;
  std::optional<double> alpha{}, beta{}, k{};
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  double accumulate = 0;
  Placement x_layout{}, y_layout{};
  bool count_nonzeros = false;
};

struct Prelu {
  std::vector<std::int64_t> input{};
  std::vector<std::int64_t> slopes{};  // their extents
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  double accumulate = 0;
  Placement x_layout{}, y_layout{};
  bool count_nonzeros = false;
};

struct L2Norm {
  std::vector<std::int64_t> input{};
  std::vector<std::int64_t> axes{};
  std::optional<double> eps{};
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  double accumulate = 0;
  Placement x_layout{}, y_layout{};
  bool count_nonzeros = false;
};

struct Dropout {
  std::vector<std::int64_t> input{};
  std::vector<std::int64_t> mask{};  // its extents
  bool rescale = true;
  Pass pass = Pass::forward;
  Type type = Type::f32;
  Layout layout = Layout::nchw;
  double accumulate = 0;
  Placement x_layout{}, y_layout{};
  bool count_nonzeros = false;
};

struct Options {
  Backend backend = Backend::automatic;
  Isa isa = Isa::best;
  std::optional<std::int64_t> threads{};
  std::string schedule{};
  std::optional<int> device{};
  std::string cpu{};
  std::optional<bool> fallback{};
  std::vector<Extension> extensions{};  // of an `isa` that is named
};

}  // namespace convjit
