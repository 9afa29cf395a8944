#include "templates/conv/convolution.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>

namespace cj::conv {
namespace {

/// An axis, and where it is in the tensors.
struct Strided {
  Axis axis;
  int d = -1;              // -1 for an added axis of extent 1
  int64_t input_step = 1;  // a stride that the axis has lost

  int64_t stride_in(const Layout& layout) const { return d < 0 ? 0 : layout.strides[d]; }
  int64_t input_stride_in(const Layout& layout) const { return stride_in(layout) * input_step; }
};

std::vector<Strided> axes_of(const Convolution& conv) {
  std::vector<Strided> axes;
  for (const int d : {dim::batch, dim::depth, dim::height, dim::width}) {
    Strided s{conv.window[d], d};
    if (d == dim::batch) s.axis = {.input = conv.x.extents[d], .output = conv.x.extents[d]};
    if (s.axis.output == 1) s.axis.stride = 1;
    if (s.axis.kernel == 1 && !s.axis.is_padded()) {
      if (s.axis.output == 1) continue;
      s.input_step = s.axis.stride;
      s.axis = {.input = s.axis.output, .output = s.axis.output};
    }
    axes.push_back(s);
  }
  return axes;
}

bool can_join(const Convolution& conv, const Strided& outer, const Strided& inner) {
  const auto continues = [&](const Layout& layout) {
    return outer.stride_in(layout) == inner.stride_in(layout) * inner.axis.output;
  };
  const auto input_continues = [&](const Layout& layout) {
    return outer.input_stride_in(layout) == inner.input_stride_in(layout) * inner.axis.output;
  };
  return outer.axis.is_pointwise() && inner.axis.is_pointwise() && input_continues(conv.x) && continues(conv.y) &&
         std::ranges::all_of(conv.prologue.operands, input_continues) &&
         std::ranges::all_of(conv.epilogue.operands, continues);
}

/// With the batch last, as in CHWN. The method is worth the transposes, and needs its two axes last.
bool suits_winograd(const Convolution& conv, const std::vector<Strided>& axes) {
  const auto slides = [](const Strided& s) {
    return s.axis.kernel > s.axis.stride && s.axis.stride <= 2 && s.axis.dilation == 1;
  };
  return conv.math != Math::strict && !conv.is_integer() && std::min(conv.channels(), conv.filters()) >= 16 &&
         slides(axes[1]) && slides(axes[2]) && axes[3].axis.is_pointwise();
}

}  // namespace

Workload Convolution::workload(const Target& target) const {
  constexpr int64_t longest_window = 1 << 20;
  constexpr double most_bytes = 0x1p44;
  const auto is_short = [](const Axis& axis) {
    return std::max({axis.reach(1), axis.stride, axis.widest_pad()}) <= longest_window;
  };
  return {.least_cycles = products() * result_bytes() / (2 * target.vector_bytes) + bytes() / 16,
          .stages = is_filter_constant ? 1 : 2,
          .is_ordinary = pixels() > 0 && std::ranges::all_of(window, is_short) && bytes() <= most_bytes &&
                         volume(reach(y.extents)) * real(channels()) <= 0x1p56,
          .is_idle = pixels() == 0 && result != Result::w};
}

std::string Convolution::spelling() const {
  return fmt::format("x={} w={} y={}", fmt::join(x.extents, "x"), fmt::join(w.extents, "x"), fmt::join(y.extents, "x"));
}

double Convolution::products() const { return volume(y.extents) * real(channels()) * real(taps()); }

double Convolution::bytes() const {
  const auto outputs = 1 + std::ranges::count(epilogue.operands, false, is_per_channel);
  return (volume(x.extents) + volume(w.extents) + volume(y.extents) * real(outputs)) * stored_bytes();
}

Extents Convolution::reach(Extents outputs) const {
  for (int d = first_axis; d < rank; ++d) outputs[d] = window[d].reach(outputs[d]);
  return outputs;
}

double Convolution::density() const {
  return window[dim::depth].density() * window[dim::height].density() * window[dim::width].density();
}

bool Convolution::is_accurate(int64_t terms, double amplification) const {
  if (is_integer()) return true;
  // A sum's error grows with the root of its length. The two factors are measured.
  const double roundings = 0.15 * std::sqrt(real(terms) + 30) * amplification * error_gain();
  const double bound =
      scalar == ir::Scalar::f64 ? 1e-12 / DBL_EPSILON : (ir::is_half(stored) ? 2e-4 : 2e-5) / FLT_EPSILON;
  return roundings <= 0.4 * bound;
}

bool Convolution::is_accurate_in_tf32() const {
  constexpr double product_error = 3e-4, bound = 2e-3;
  return product_error * error_gain() <= 0.5 * bound;
}

int64_t Convolution::most_terms_in_matrix_units() const {
  // They round each step's sum toward zero. This is twice what an H100 shows, since an A100 takes half as many terms in
  // a step.
  const double error_of_term = ir::is_half(stored) ? 2.4e-9 : 4.8e-9, bound = 2e-3;
  return std::llround(0.4 * bound / (error_of_term * error_gain()));
}

double Convolution::error_gain() const {
  return later_error_gain * epilogue.error_gain(std::sqrt(real(channels()) * real(taps())));
}

void slice(Layout& layout, int d, int64_t step, int64_t count) {
  layout.extents[d] = count;
  layout.strides[d] = count > 1 ? layout.strides[d] * step : 0;
}

void slice_outputs(Convolution& conv, int d, int64_t step, int64_t count) {
  slice(conv.y, d, step, count);
  for (Layout& operand : conv.epilogue.operands) slice(operand, d, step, count);
}

void drop_products(Convolution& conv) {
  conv.x = conv.y;
  conv.x.extents[dim::channel] = conv.w.extents[dim::channel] = 0;
  conv.window = pointwise_window(conv.y.extents);
  for (int d = first_axis; d < rank; ++d) conv.w.extents[d] = 1;
}

Convolution transposed(const Convolution& conv) {
  Convolution other = conv;
  other.result = Result::y;
  std::swap(other.x, other.y);
  other.is_flipped = true;
  const int64_t group_stride = conv.filters() * conv.w.strides[dim::batch];
  other.w.extents[dim::batch] = conv.x.extents[dim::channel];
  other.w.extents[dim::channel] = conv.filters();
  other.w.strides[dim::batch] = conv.channels() == 1 ? group_stride : conv.w.strides[dim::channel];
  other.w.strides[dim::channel] = conv.w.strides[dim::batch];
  if (conv.groups > 1) other.group_skew = group_stride - conv.channels() * other.w.strides[dim::batch];
  return other;
}

Convolution simplified(const Convolution& conv, const Target& target) {
  std::vector<Strided> axes = axes_of(conv);
  std::ranges::stable_sort(axes, std::greater(),
                           [&](const Strided& s) { return std::pair(s.axis.output == 1, s.stride_in(conv.y)); });
  for (size_t inner = axes.size(); inner-- > 1;) {
    if (!can_join(conv, axes[inner - 1], axes[inner])) continue;
    axes[inner].axis.input = axes[inner].axis.output *= axes[inner - 1].axis.output;
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(inner - 1));
  }
  constexpr std::array places{dim::batch, dim::depth, dim::height, dim::width};
  axes.insert(axes.begin(), places.size() - axes.size(), Strided{});
  // No window slides along the first place.
  const auto pointwise = std::ranges::find_if(axes, [](const Strided& s) { return s.axis.is_pointwise(); });
  std::rotate(axes.begin(), pointwise, pointwise + 1);
  if (!target.is_gpu() && suits_winograd(conv, axes)) std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());

  Convolution simple = conv;
  for (size_t i = 0; i < places.size(); ++i) {
    const auto place = [d = places[i]](Layout& layout, int64_t extent, int64_t stride) {
      layout.extents[d] = extent;
      layout.strides[d] = stride;
    };
    const Strided& s = axes[i];
    place(simple.x, s.axis.input, s.input_stride_in(conv.x));
    for (size_t j = 0; j < conv.prologue.operands.size(); ++j)
      place(simple.prologue.operands[j], s.axis.input, s.input_stride_in(conv.prologue.operands[j]));
    place(simple.y, s.axis.output, s.stride_in(conv.y));
    for (size_t j = 0; j < conv.epilogue.operands.size(); ++j)
      place(simple.epilogue.operands[j], s.axis.output, s.stride_in(conv.epilogue.operands[j]));
    if (places[i] == dim::batch) continue;
    place(simple.w, s.axis.kernel, s.d == dim::batch ? 0 : s.stride_in(conv.w));
    simple.window[places[i]] = s.axis;
  }
  return simple;
}

}  // namespace cj::conv
