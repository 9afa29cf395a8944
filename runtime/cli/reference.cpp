#include "runtime/cli/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "templates/conv/problem.h"

namespace cj::cli {
namespace {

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

/// Adds one channel of one image, correlated with its kernel, to one channel of the output.
void correlate(const Window& window, const double* x, const double* w, double* y) {
  const Axis &deep = window[dim::depth], &down = window[dim::height], &across = window[dim::width];
  for (int64_t tap = 0; tap < deep.kernel * down.kernel * across.kernel; ++tap) {
    const Overlap planes(deep, tap / across.kernel / down.kernel), rows(down, tap / across.kernel % down.kernel),
        columns(across, tap % across.kernel);
    const double weight = w[tap];
    for (int64_t d = planes.begin; d < planes.end; ++d) {
      for (int64_t h = rows.begin; h < rows.end; ++h) {
        const double* from =
            x + ((d * deep.stride + planes.shift) * down.input + h * down.stride + rows.shift) * across.input;
        double* to = y + (d * down.output + h) * across.output;
        for (int64_t i = columns.begin; i < columns.end; ++i) to[i] += weight * from[i * across.stride + columns.shift];
      }
    }
  }
}

double finite_square(double number) { return std::isfinite(number) ? number * number : 0; }

double mean_square(const Array& array) {
  return std::transform_reduce(array.begin(), array.end(), 0.0, std::plus(), finite_square) /
         static_cast<double>(array.size());
}

Expected convolve(const conv::Convolution& conv, const Arrays& tensors) {
  const Array &x = tensors.at("x"), &w = tensors.at("w"), &old = tensors.at("y");
  if (old.empty()) return {};
  const int64_t images = conv.x.extents[dim::batch], filters = conv.y.extents[dim::channel];
  const int64_t x_plane = std::ssize(x) / images / conv.x.extents[dim::channel],
                y_plane = std::ssize(old) / images / filters;
  Array y(old.size());
#pragma omp parallel for if (conv.products() > 1e7)
  for (int64_t plane = 0; plane < images * filters; ++plane) {
    const int64_t filter = plane % filters;
    const int64_t first_channel =
        plane / filters * conv.x.extents[dim::channel] + filter / conv.filters() * conv.channels();
    for (int64_t c = 0; c < conv.channels(); ++c) {
      correlate(conv.window, &x[(first_channel + c) * x_plane], &w[(filter * conv.channels() + c) * conv.taps()],
                &y[plane * y_plane]);
    }
  }

  const Array* bias = conv.has_bias ? &tensors.at("bias") : nullptr;
  const Array* residual = conv.residual ? &tensors.at("residual") : nullptr;
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    y[i] = activated(conv.activation,
                     y[i] + (bias ? (*bias)[i / y_plane % filters] : 0) + (residual ? (*residual)[i] : 0));
    if (conv.accumulate != 0) y[i] += conv.accumulate * old[i];
  }
  // A few outputs may all be small by chance, while their errors are those of a typical sum.
  const double typical_sum =
      std::sqrt(mean_square(x) * mean_square(w) * static_cast<double>(conv.channels() * conv.taps()));
  return {std::move(y), typical_sum};
}

}  // namespace

Expected reference(std::string_view problem, const Arrays& tensors) {
  const std::vector<std::string_view> words = split_words(problem);
  return convolve(conv::parse_convolution(Words(words).subspan(1)), tensors);
}

double relative_error(const Array& actual, const Expected& expected) {
  double difference = 0, size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double wanted = expected.values[i];
    if (actual[i] != wanted && !(std::isnan(actual[i]) && std::isnan(wanted)))
      difference += std::pow(actual[i] - wanted, 2);
    size += finite_square(wanted);
  }
  if (!std::isfinite(difference)) return INFINITY;
  return difference == 0 ? 0 : std::sqrt(difference) / std::max(std::sqrt(size), expected.typical_norm);
}

Verdict run_and_check(const Kernel& kernel, const Trial& trial) {
  // Read back, since elements of a view may share memory.
  Arrays tensors;
  for (const Argument& argument : kernel.arguments) {
    if (argument.is_tensor()) tensors[argument.name] = trial.read(argument.name);
  }
  trial.run();
  return {relative_error(trial.read("y"), reference(kernel.problem, tensors)),
          error_bound(kernel.arguments[kernel.index_of("y")].scalar)};
}

}  // namespace cj::cli
