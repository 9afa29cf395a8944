#pragma once

#include <algorithm>
#include <functional>

#include "templates/problem/layout.h"

namespace cj {

/// How a window slides along one axis. The padding at the end is whatever the last window needs.
struct Axis {
  int64_t input = 1, output = 1;
  int64_t kernel = 1, stride = 1, dilation = 1;
  int64_t pad = 0;          // at the beginning
  int64_t overhang = 0;     // of the last window past the padding, in pooling that counts it
  bool is_causal = false;   // no bit of an output may depend on a later input
  bool has_filler = false;  // in some filters the first tap is a zero that is no part of their window

  bool operator==(const Axis&) const = default;

  /// The input positions that this many consecutive windows span.
  int64_t reach(int64_t outputs) const { return (outputs - 1) * stride + (kernel - 1) * dilation + 1; }
  /// Roughly how many of those they read, without the gaps between taps and most of the padding.
  int64_t inputs_read(int64_t outputs) const {
    return std::min({reach(outputs), outputs * kernel, input + kernel - 1});
  }
  ir::Index position(const ir::Index& output_index, const ir::Index& tap) const {
    return output_index * stride + tap * dilation - pad;
  }
  ir::Range inside() const { return {0, input - 1}; }
  bool is_padded() const { return pad > 0 || reach(output) > input; }
  /// The same as at the beginning if that gives the axis its outputs, else as little as possible.
  int64_t end_pad() const;
  /// The padding that windows read at the edge that has more.
  int64_t widest_pad() const { return std::max(pad, reach(output) - input - pad); }
  /// The share of all taps that fall inside the input, roughly.
  double density() const;
  /// Whether each output reads the input of the same index, and no other.
  bool is_pointwise() const { return kernel == 1 && stride == 1 && !is_padded(); }
};

/// Indexed by dimension. Those that are not spatial have extent 1.
using Window = std::array<Axis, rank>;

/// One tap, for each position of a tensor with these extents.
inline Window pointwise_window(const Extents& extents) {
  Window window;
  for (int d = first_axis; d < rank; ++d) window[d] = {.input = extents[d], .output = extents[d]};
  return window;
}

/// A transposed window is that of the convolution whose output is the problem's input.
enum class WindowUse { convolution, transposed, pooling, padded_average };

/// The part of a field that applies to one of `axes` axes.
std::string_view entry_for(const Field& field, int axis, int axes);

struct Padding {
  int64_t begin = 0, end = 0;
  std::string spelling() const;
};
/// One axis's entry of a `pad` that is not a word.
Padding numeric_padding(const Field& field, int axis, int axes);

/// Reads `kernel`, `stride`, `dilation`, `pad`, and `round` or `output_pad`, for the last `axes` dimensions of `input`.
Window parse_window(const Fields& fields, const Extents& input, int axes, WindowUse use);

/// The canonical keys, each after a space.
std::string spell_window(const Window& window, int axes, WindowUse use);
/// One entry if all axes have the same, and nothing if that is `omitted`.
std::string spell_axes(std::string_view key, std::string_view omitted, int axes,
                       const std::function<std::string(int)>& entry);

/// An input position, counted from the first window's start, and the taps that read it.
struct SharedInput {
  struct Use {
    int64_t output, tap;
  };
  int64_t offset;
  std::vector<Use> uses;
};

/// What the first `taps` taps of `outputs` consecutive windows read, in order of position.
std::vector<SharedInput> shared_inputs(const Axis& axis, int64_t outputs, int64_t taps);

}  // namespace cj
