#include "templates/conv/winograd/toom_cook.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>

namespace cj::conv {
namespace {

using Polynomial = std::vector<double>;  // from the constant term up
using Step = LinearMap::Step;

/// Each number p stands for p and -p. Infinity is always a point, and 0 is one if the count is even.
/// These have the least rounding error among fractions that keep the input's map exact in f32.
struct Points {
  std::vector<double> pairs;
  double amplification;
};
Points points_for(int64_t count) {
  switch (count) {
    case 3: return {{0.625}, 1.07};
    case 4: return {{1}, 1.29};
    case 5: return {{0.375, 1.25}, 1.62};
    case 6: return {{0.625, 1.5}, 2.19};
    case 7: return {{0.3125, 0.875, 1.75}, 3.11};
    case 8: return {{0.5, 1, 2}, 4.54};
    default: fail(Fault::internal, "there is no set of {} interpolation points", count);
  }
}

/// The product of x^2 - p^2 over the pairs other than `omitted`, times x^shift.
Polynomial vanishing(const std::vector<double>& pairs, double omitted, size_t shift) {
  Polynomial product(shift + 1, 0);
  product.back() = 1;
  for (const double p : pairs) {
    if (p == omitted) continue;
    product.insert(product.begin(), 2, 0);
    for (size_t i = 0; i + 2 < product.size(); ++i) product[i] -= p * p * product[i + 2];
  }
  return product;
}

double value_at(const Polynomial& polynomial, double x) {
  double value = 0;
  for (size_t i = polynomial.size(); i-- > 0;) value = value * x + polynomial[i];
  return value;
}

/// The errors at different points are taken as independent, and each as in proportion to its two factors.
void find_gains(Algorithm& algorithm) {
  const auto input = algorithm.input.matrix(), filter = algorithm.filter.matrix();
  algorithm.input_gains.assign(algorithm.input.inputs, 0);
  for (const std::vector<double>& output : algorithm.output.matrix()) {
    std::vector<double> gains(algorithm.input.inputs);
    for (size_t point = 0; point < output.size(); ++point) {
      const double weight = std::inner_product(filter[point].begin(), filter[point].end(), filter[point].begin(), 0.0) /
                            algorithm.filter.inputs;
      for (size_t i = 0; i < gains.size(); ++i) gains[i] += weight * std::pow(output[point] * input[point][i], 2);
    }
    const double total = algorithm.output_gains.emplace_back(std::accumulate(gains.begin(), gains.end(), 0.0));
    for (size_t i = 0; i < gains.size(); ++i)
      algorithm.input_gains[i] = std::max(algorithm.input_gains[i], gains[i] / total);
  }
  const double least = std::ranges::min(algorithm.input_gains);
  for (double& gain : algorithm.input_gains) gain /= least;
  for (double& gain : algorithm.output_gains) gain *= least;
}

/// Builds an algorithm phase by phase.
class Composer {
 public:
  Composer(int outputs, int kernel, int stride) : outputs_(outputs), stride_(stride), sums_(outputs) {
    algorithm_.input.inputs = (outputs - 1) * stride + kernel;
    algorithm_.filter.inputs = kernel;
    const int phases = std::min(stride, kernel);
    algorithm_.output.inputs = phases * (outputs - 1) + kernel;
    for (phase_ = 0; phase_ < phases; ++phase_) {
      taps_ = static_cast<int>(ceil_divide(kernel - phase_, stride));
      taps_ == 1 || outputs == 1 ? add_plain_products() : add_interpolation();
    }
    for (const Step& sum : sums_) algorithm_.output.outputs.push_back(algorithm_.output.add(sum));
    algorithm_.from_output = algorithm_.output.transposed();
    algorithm_.to_filter = algorithm_.filter.transposed();
    find_gains(algorithm_);
  }

  Algorithm finish() && { return std::move(algorithm_); }

 private:
  /// Weighs the elements of this phase.
  Step weighted(const Polynomial& weights) const {
    Step step;
    for (size_t i = 0; i < weights.size(); ++i) step.push_back({phase_ + static_cast<int>(i) * stride_, weights[i]});
    return step;
  }

  /// Returns the product's slot in the output's map.
  int add_point(const Step& input, const Step& filter) {
    algorithm_.input.outputs.push_back(algorithm_.input.add(input));
    algorithm_.filter.outputs.push_back(algorithm_.filter.add(filter));
    return static_cast<int>(algorithm_.points()) - 1;
  }

  void add_plain_products() {
    for (int output = 0; output < outputs_; ++output) {
      for (int tap = 0; tap < taps_; ++tap) {
        sums_[output].push_back(
            {add_point({{phase_ + (output + tap) * stride_, 1}}, {{phase_ + tap * stride_, 1}}), 1});
      }
    }
  }

  void add_interpolation() {
    const int count = outputs_ + taps_ - 1;
    const Points points = points_for(count);
    algorithm_.amplification = std::max(algorithm_.amplification, points.amplification);
    const size_t zero = count % 2 == 0 ? 1 : 0;
    if (zero != 0) {
      const Polynomial others = vanishing(points.pairs, 0, 0);
      sums_.front().push_back({add_point(weighted(others), weighted({1 / others[0]})), 1});
    }
    for (const double p : points.pairs) add_pair(p, vanishing(points.pairs, p, zero));
    const int last_tap = phase_ + (taps_ - 1) * stride_;
    sums_.back().push_back({add_point(weighted(vanishing(points.pairs, 0, zero)), {{last_tap, 1}}), 1});
  }

  /// The points p and -p share most of their arithmetic, on the way in and on the way out.
  void add_pair(double p, const Polynomial& others) {
    Polynomial times_x = others;
    times_x.insert(times_x.begin(), 0);
    const int common = algorithm_.input.add(weighted(times_x));
    const int signed_part = algorithm_.input.add(weighted(others));
    const auto add = [&](double point) {
      Polynomial powers(taps_);
      for (int tap = 0; tap < taps_; ++tap) powers[tap] = std::pow(point, tap) / (2 * point * value_at(others, point));
      return add_point({{common, 1}, {signed_part, point}}, weighted(powers));
    };
    const int plus = add(p);
    const int minus = add(-p);
    const std::array parts{algorithm_.output.add({{plus, 1}, {minus, 1}}),
                           algorithm_.output.add({{plus, 1}, {minus, -1}})};
    for (int output = 0; output < outputs_; ++output) sums_[output].push_back({parts[output % 2], std::pow(p, output)});
  }

  int outputs_, stride_;
  int phase_ = 0, taps_ = 0;
  std::vector<Step> sums_;  // for each output
  Algorithm algorithm_;
};

}  // namespace

const Algorithm& toom_cook(int64_t outputs, int64_t kernel, int64_t stride) {
  // The cost model asks for the same few again and again.
  static std::mutex mutex;
  static auto* const known = new std::map<std::array<int64_t, 3>, Algorithm>;  // exit handlers may still compile
  const std::array key{outputs, kernel, stride};
  const std::scoped_lock lock(mutex);
  if (const auto found = known->find(key); found != known->end()) return found->second;
  Composer composer(static_cast<int>(outputs), static_cast<int>(kernel), static_cast<int>(stride));
  return known->emplace(key, std::move(composer).finish()).first->second;
}

}  // namespace cj::conv
