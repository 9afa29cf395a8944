#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/tools/measure/reference/reference.h"
#include "templates/plan/cost.h"

namespace cj::measure {
namespace {

using conv::Result;

double activated(const Activation& activation, double x) {
  using enum Activation::Kind;
  if (std::isnan(x)) return x;
  switch (activation.kind) {
    case relu: return std::max(x, 0.0);
    case relu6: return std::clamp(x, 0.0, 6.0);
    case leaky_relu: return x < 0 ? activation.slope * x : x;
    case sigmoid: return 1 / (1 + std::exp(-x));
    case tanh: return std::tanh(x);
    case silu: return x / (1 + std::exp(-x));
    case hardswish: return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case none: break;
  }
  return x;
}

/// The outputs whose tap falls inside the input, and the position that output 0 would read.
struct Overlap {
  int64_t begin, end, shift;
  Overlap(const Axis& axis, int64_t tap) : shift(tap * axis.dilation - axis.pad) {
    begin = std::max<int64_t>(ceil_divide(-shift, axis.stride), 0);
    end = std::min(ceil_divide(axis.input - shift, axis.stride), axis.output);
  }
};

/// Adds the products of one plane of x, one kernel and one plane of y to the one that is the result.
void correlate(const Window& window, Result result, double* x, double* w, double* y) {
  const Axis &deep = window[dim::depth], &down = window[dim::height], &across = window[dim::width];
  for (int64_t tap = 0; tap < deep.kernel * down.kernel * across.kernel; ++tap) {
    const Overlap planes(deep, tap / across.kernel / down.kernel), rows(down, tap / across.kernel % down.kernel),
        columns(across, tap % across.kernel);
    double weight = w[tap];
    for (int64_t d = planes.begin; d < planes.end; ++d) {
      for (int64_t h = rows.begin; h < rows.end; ++h) {
        double* inputs =
            x + ((d * deep.stride + planes.shift) * down.input + h * down.stride + rows.shift) * across.input;
        double* outputs = y + (d * down.output + h) * across.output;
        for (int64_t i = columns.begin; i < columns.end; ++i) {
          double& input = inputs[i * across.stride + columns.shift];
          result == Result::y   ? outputs[i] += weight* input
          : result == Result::x ? input += weight * outputs[i]
                                : weight += input * outputs[i];
        }
      }
    }
    if (result == Result::w) w[tap] = weight;
  }
}

int64_t plane_of(const Layout& layout) { return layout.extents[2] * layout.extents[3] * layout.extents[4]; }

Expected products(const conv::ConvolutionProblem& problem, const Arrays& tensors) {
  const conv::Convolution& conv = problem.conv;
  const Result result = problem.conv.result;
  Array x = tensors.find(problem.x_name)->second, w = tensors.find(problem.w_name)->second,
        y = tensors.find(problem.y_name)->second;
  if (conv.prologue) x = evaluate_prologue(problem, *conv.prologue.expression, tensors);
  for (double& input : result == Result::y ? x : y) input -= real(conv.zero);
  Array& sums = result == Result::y ? y : result == Result::x ? x : w;
  std::ranges::fill(sums, 1);
  // A few outputs may all be small by chance, while their errors are those of a typical sum.
  const double typical =
      sums.empty()
          ? 0
          : std::sqrt(mean_square(x) * mean_square(w) * mean_square(y) * conv.products() / real(std::ssize(sums)));
  std::ranges::fill(sums, 0);

  const int64_t channels = conv.channels(), filters = conv.filters();
  const int64_t own = result == Result::x ? channels : filters;  // so that threads write apart
#pragma omp parallel for if (conv.products() > 1e7)
  for (int64_t i = 0; i < conv.groups * own; ++i) {
    for (int64_t j = 0; j < conv.x.extents[dim::batch] * channels * filters / own; ++j) {
      const int64_t others = channels * filters / own, group = i / own, image = j / others;
      const int64_t channel = result == Result::x ? i % own : j % others,
                    filter = result == Result::x ? j % others : i % own;
      correlate(conv.window, result, &x[((image * conv.groups + group) * channels + channel) * plane_of(conv.x)],
                &w[((group * filters + filter) * channels + channel) * conv.taps()],
                &y[((image * conv.groups + group) * filters + filter) * plane_of(conv.y)]);
    }
  }
  return {std::move(sums), typical};
}

/// Each operation is one of f32.
double requantized(const conv::ConvolutionProblem& problem, double sum, double scale, double residual) {
  const auto wrapped = static_cast<std::int32_t>(static_cast<int64_t>(sum));
  const Quantization& output = problem.output;
  if (output.scalar == ir::Scalar::i32) return wrapped;
  float value = static_cast<float>(wrapped) * static_cast<float>(scale);
  if (problem.has_residual)
    value += static_cast<float>(residual - real(problem.residual.zero)) * problem.residual.scale;
  value = static_cast<float>(activated({problem.activation.kind, static_cast<float>(problem.activation.slope)}, value));
  if (output.scalar == ir::Scalar::f32) return value;
  const auto [least, most] = ir::range_of(output.scalar);
  return std::isnan(value)
             ? real(least)
             : std::clamp(std::nearbyint(value * (1 / output.scale)) + real(output.zero), real(least), real(most));
}

}  // namespace

Outputs convolve(const conv::ConvolutionProblem& problem, const Arrays& tensors) {
  const conv::Convolution& conv = problem.conv;
  const std::string name(problem.conv.result == Result::y   ? problem.y_name
                         : problem.conv.result == Result::x ? problem.x_name
                                                            : problem.w_name);
  const Layout& biased = problem.y_name.ends_with('y') ? conv.y : conv.x;
  const auto channel_of = [&](int64_t i) { return i / plane_of(biased) % biased.extents[dim::channel]; };
  Outputs outputs{{name, products(problem, tensors)}};
  if (problem.conv.result == Result::w) {
    if (!problem.has_bias) return outputs;
    const Array& dy = tensors.at("dy");
    Array sums(biased.extents[dim::channel]);
    for (int64_t i = 0; i < std::ssize(dy); ++i) sums[channel_of(i)] += dy[i];
    outputs["dbias"] = {sums, std::sqrt(mean_square(dy) * real(std::ssize(dy)) / real(std::ssize(sums)))};
    return outputs;
  }
  const Array* bias = problem.has_bias ? &tensors.at("bias") : nullptr;
  const Array* residual = problem.has_residual ? &tensors.at("residual") : nullptr;
  const Array* scale = tensors.contains("scale") ? &tensors.at("scale") : nullptr;
  for (int64_t i = 0; double& sum : outputs[name].values) {
    const double total = sum + (bias ? (*bias)[channel_of(i)] : 0), added = residual ? (*residual)[i] : 0;
    sum = conv.is_integer() ? requantized(problem, total, scale ? (*scale)[channel_of(i)] : 1, added)
                            : activated(problem.activation, total + added);
    ++i;
  }
  if (conv.is_integer()) {
    outputs[name].typical_norm = 0;
    if (problem.activation.kind > Activation::Kind::leaky_relu)
      outputs[name].slack = ir::is_8_bit(problem.output.scalar) ? 1 : 1e-5;
  }
  return outputs;
}

}  // namespace cj::measure
