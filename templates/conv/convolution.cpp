#include "templates/conv/convolution.h"

#include <algorithm>
#include <cfloat>

#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

/// An axis with its strides in each tensor.
struct Strided {
  Axis axis;
  int64_t x = 0, w = 0, y = 0, residual = 0;
};

std::vector<Strided> axes_of(const Convolution& conv) {
  std::vector<Strided> axes;
  for (const int d : {dim::batch, dim::depth, dim::height, dim::width}) {
    Strided s{conv.window[d], conv.x.strides[d], conv.w.strides[d], conv.y.strides[d],
              conv.residual ? conv.residual->strides[d] : 0};
    if (d == dim::batch) {
      s.axis = {.input = conv.x.extents[d], .output = conv.x.extents[d]};
      s.w = 0;
    }
    if (s.axis.output == 1) s.axis.stride = 1;
    if (s.axis.kernel == 1 && !s.axis.is_padded()) {
      if (s.axis.output == 1) continue;
      s.x *= s.axis.stride;
      s.axis = {.input = s.axis.output, .output = s.axis.output};
    }
    axes.push_back(s);
  }
  return axes;
}

bool can_join(const Strided& outer, const Strided& inner) {
  const auto continues = [&](int64_t Strided::* stride) { return outer.*stride == inner.*stride * inner.axis.output; };
  return outer.axis.is_pointwise() && inner.axis.is_pointwise() && continues(&Strided::x) && continues(&Strided::y) &&
         continues(&Strided::residual);
}

/// With the batch last, as in CHWN. The method is worth the transposes, and needs its two axes last.
bool suits_winograd(const Convolution& conv, const std::vector<Strided>& axes) {
  const auto slides = [](const Strided& s) {
    return s.axis.kernel > s.axis.stride && s.axis.stride <= 2 && s.axis.dilation == 1;
  };
  return conv.math != Math::strict && std::min(conv.channels(), conv.filters()) >= 16 && slides(axes[1]) &&
         slides(axes[2]) && axes[3].axis.is_pointwise();
}

}  // namespace

Workload Convolution::workload(const Target& target) const {
  constexpr int64_t longest_window = 1 << 20;
  constexpr double most_bytes = 0x1p44;
  const auto is_short = [](const Axis& axis) {
    return std::max({axis.reach(1), axis.stride, axis.widest_pad()}) <= longest_window;
  };
  return {.least_cycles = products() * element_bytes() / (2 * target.vector_bytes) + bytes() / 16,
          .stages = is_filter_constant ? 1 : 2,
          .is_ordinary = pixels() > 0 && std::ranges::all_of(window, is_short) && bytes() <= most_bytes &&
                         volume(reach(y.extents)) * real(channels()) <= 0x1p56,
          .is_idle = pixels() == 0 && !writes_filter};
}

double Convolution::products() const { return volume(y.extents) * real(channels()) * real(taps()); }

double Convolution::bytes() const {
  return (volume(x.extents) + volume(w.extents) + volume(y.extents) * (residual ? 2 : 1)) * stored_bytes();
}

Extents Convolution::reach(Extents outputs) const {
  for (int d = first_axis; d < rank; ++d) outputs[d] = window[d].reach(outputs[d]);
  return outputs;
}

double Convolution::density() const {
  return window[dim::depth].density() * window[dim::height].density() * window[dim::width].density();
}

bool Convolution::is_accurate(int64_t terms, double amplification) const {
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

double Convolution::error_gain() const {
  return later_error_gain * activation.error_gain(std::sqrt(real(channels()) * real(taps())));
}

Convolution simplified(const Convolution& conv, const Target& target) {
  std::vector<Strided> axes = axes_of(conv);
  std::ranges::stable_sort(axes, std::greater(), [](const Strided& s) { return std::pair(s.axis.output == 1, s.y); });
  for (size_t inner = axes.size(); inner-- > 1;) {
    if (!can_join(axes[inner - 1], axes[inner])) continue;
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
    place(simple.x, s.axis.input, s.x);
    place(simple.y, s.axis.output, s.y);
    if (simple.residual) place(*simple.residual, s.axis.output, s.residual);
    if (places[i] == dim::batch) continue;
    place(simple.w, s.axis.kernel, s.w);
    simple.window[places[i]] = s.axis;
  }
  return simple;
}

}  // namespace cj::conv
