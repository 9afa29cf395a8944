#include <algorithm>
#include <cmath>

#include "runtime/tools/measure/reference/reference.h"

namespace cj::measure {
namespace {

using pool::Indices;
using pool::Kind;
using pool::Pooling;

/// The elements of a window that lie in the input, in row-major order.
struct Region {
  struct Element {
    int64_t position, tap;
  };
  std::vector<Element> elements{{0, 0}};
  double divisor = 1;

  void extend(const Pooling& pool, int d, int64_t output) {
    const Axis& axis = pool.bins[d].axis;
    const bool is_uneven = pool.bins[d].is_uneven;
    const int64_t start = is_uneven ? output * axis.input / axis.output : output * axis.stride - axis.pad;
    const int64_t taps = is_uneven ? ceil_divide((output + 1) * axis.input, axis.output) - start : axis.kernel;
    const int64_t padded_end = axis.reach(axis.output) - axis.pad - axis.overhang;
    std::vector<Element> inside;
    int64_t padded = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t position = start + tap * axis.dilation;
      if (0 <= position && position < axis.input) inside.push_back({position, tap});
      padded += position < padded_end ? 1 : 0;
    }
    const std::array<int64_t, 4> counts{std::ssize(inside), padded, taps, 1};
    divisor *= static_cast<double>(counts[static_cast<int>(pool.divisor)]);
    std::vector<Element> product;
    for (const Element& outer : elements) {
      for (const auto& [position, tap] : inside)
        product.push_back({outer.position * axis.input + position, outer.tap * axis.kernel + tap});
    }
    elements = std::move(product);
  }
};

const Region::Element& maximum(const Region& region, const double* x) {
  const Region::Element* best = region.elements.data();
  for (const Region::Element& element : region.elements) {
    if (x[element.position] > x[best->position] || std::isnan(x[element.position])) best = &element;
  }
  return *best;
}

double norm(const Region& region, const double* x, double p) {
  double largest = 0, sum = 0;
  for (const Region::Element& element : region.elements) largest = std::max(largest, std::abs(x[element.position]));
  const double scale = std::isnormal(largest) ? largest : 1;  // so that high powers do not overflow
  for (const Region::Element& element : region.elements) sum += std::pow(std::abs(x[element.position]) / scale, p);
  return scale * std::pow(sum, 1 / p);
}

double rounded_average(const Pooling& pool, const Region& region, const double* x) {
  const auto zero = static_cast<double>(pool.zero);
  double sum = 0;
  for (const Region::Element& element : region.elements) sum += x[element.position] - zero;
  return region.elements.empty() ? zero : zero + std::nearbyint(sum / (region.divisor * pool.given_divisor));
}

void forward(const Pooling& pool, const Region& region, const double* x, double& y, double& index) {
  if (region.elements.empty()) {
    y = pool.kind == Kind::max ? -INFINITY : 0;
    index = pool.indices == Indices::flat ? -1 : 0;
  } else if (pool.kind == Kind::max) {
    const auto [position, tap] = maximum(region, x);
    y = x[position];
    index = static_cast<double>(pool.indices == Indices::flat ? position : tap);
  } else if (pool.kind == Kind::average) {
    for (const Region::Element& element : region.elements)
      y += x[element.position] / region.divisor / pool.given_divisor;
  } else {
    y = norm(region, x, pool.p);
  }
  if (!ir::is_8_bit(pool.scalar)) return;
  const auto [least, most] = ir::range_of(pool.scalar);
  y = std::clamp(pool.kind == Kind::max ? y : rounded_average(pool, region, x), real(least), real(most));
}

void backward(const Pooling& pool, const Region& region, const double* x, double dy, double index,
              std::span<double> dx) {
  if (pool.indices == Indices::flat) {
    if (0 <= index && index < static_cast<double>(dx.size())) dx[static_cast<size_t>(index)] += dy;
    return;
  }
  if (region.elements.empty()) return;
  if (pool.kind == Kind::max && pool.indices == Indices::none) index = static_cast<double>(maximum(region, x).tap);
  const double y = pool.kind == Kind::norm ? norm(region, x, pool.p) : 0;
  for (const auto& [position, tap] : region.elements) {
    if (pool.kind == Kind::max && static_cast<double>(tap) == index) dx[position] += dy;
    if (pool.kind == Kind::average) dx[position] += dy / region.divisor / pool.given_divisor;
    if (y == 0 || x[position] == 0) continue;
    const double size = std::abs(x[position]);
    double steepness = std::pow(size / y, pool.p - 1);
    if (pool.eps > 0) steepness = std::min(steepness, std::pow(size, pool.p - 1) / pool.eps);
    dx[position] += dy * std::copysign(steepness, x[position]);
  }
}

}  // namespace

Outputs pool_windows(const Pooling& pool, const Arrays& tensors) {
  const Extents &in = pool.inputs, &out = pool.outputs;
  const int64_t planes = in[0] * in[1], in_plane = in[2] * in[3] * in[4], out_plane = out[2] * out[3] * out[4];
  Array result(planes * (pool.is_backward ? in_plane : out_plane));
  Array indices = pool.is_backward && pool.marks ? tensors.at("indices") : Array(planes * out_plane);
  const bool has_x = tensors.contains("x");
  const Array zeros(has_x ? 0 : planes * in_plane);
  const Array &x = has_x ? tensors.at("x") : zeros, &first = tensors.at(pool.is_backward ? "dy" : "x");
  for (int64_t o = 0; o < out_plane && planes > 0; ++o) {
    Region region;
    region.extend(pool, dim::depth, o / out[4] / out[3]);
    region.extend(pool, dim::height, o / out[4] % out[3]);
    region.extend(pool, dim::width, o % out[4]);
    for (int64_t plane = 0; plane < planes; ++plane) {
      const int64_t at = plane * out_plane + o;
      if (pool.is_backward) {
        backward(pool, region, &x[plane * in_plane], first[at], indices[at],
                 std::span(result).subspan(plane * in_plane, in_plane));
      } else {
        forward(pool, region, &x[plane * in_plane], result[at], indices[at]);
      }
    }
  }
  Outputs outputs;
  const double typical = std::sqrt(mean_square(first)) /
                         (pool.kind == Kind::average ? std::sqrt(pool.taps()) * std::abs(pool.given_divisor) : 1);
  outputs[pool.is_backward ? "dx" : "y"] = {std::move(result), typical};
  if (!pool.is_backward && pool.marks) outputs["indices"] = {std::move(indices)};
  return outputs;
}

}  // namespace cj::measure
