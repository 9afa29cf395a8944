#include "bench/fit/layers.h"

#include <fmt/ranges.h>

#include <numeric>
#include <random>

#include "templates/operators.h"

namespace cj::fit {
namespace {

class Draw {
 public:
  explicit Draw(int seed) : generator_(seed) {}

  std::string layer() {
    const bool is_odd = chance(0.4), pools = chance(0.15);
    const int axes = is_odd ? among({1, 1, 2, 2, 3}) : 2;
    std::vector<int64_t> sides(axes, is_odd || chance(0.3) ? size(5, std::array{40000, 320, 56}[axes - 1])
                                                           : among({7, 8, 10}) << among({0, 1, 2, 3, 4}));
    if (is_odd && axes > 1 && chance(0.5)) sides.back() = size(5, axes == 2 ? 500 : 64);
    const int64_t channels = width(is_odd);
    const std::string input = fmt::format("input={}x{}x{} layout={}", among({1, 1, 1, 2, 4, 8, 8, 16, 32}), channels,
                                          fmt::join(sides, "x"), among({"nchw", "nhwc"}));
    return (pools ? pooling() : convolution(is_odd, sides, channels)) + " " + input +
           (chance(0.92) ? "" : among({" type=f64", " type=bf16", " type=f16"}));
  }

 private:
  bool chance(double share) { return uniform() < share; }
  double uniform() { return static_cast<double>(generator_() >> 11) * 0x1p-53; }
  /// Each doubling is as likely as the next.
  int64_t size(double least, double most) { return std::lround(least * std::pow(most / least, uniform())); }
  template <class T>
  T among(std::initializer_list<T> all) {
    return all.begin()[generator_() % all.size()];
  }
  int64_t width(bool is_odd) {
    if (chance(is_odd ? 0.25 : 0.05)) return among({1, 3, 3, 4});
    return is_odd && chance(0.5) ? size(2, 500)
           : chance(0.5)         ? 16 << among({0, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7})
                                 : 8 * size(2, 170);
  }

  std::string pooling() {
    const int64_t kernel = among({2, 2, 3, 3, 3, 4, 5, 7});
    const bool is_maximum = chance(0.55);
    const std::string window = chance(0.2) ? fmt::format("output={}", among({1, 1, 2, 3, 6, 7}))
                               : chance(0.4)
                                   ? fmt::format("kernel={}", kernel)
                                   : fmt::format("kernel={} stride={} pad={}", kernel, among({1, 2}), (kernel - 1) / 2);
    return fmt::format("{} {} pass={}{}", is_maximum ? "maxpool" : "avgpool", window, among({"forward", "backward"}),
                       is_maximum ? among({"", " indices=compact", " indices=compact", " indices=flat"}) : "");
  }

  std::string convolution(bool is_odd, const std::vector<int64_t>& sides, int64_t channels) {
    int64_t filters = !is_odd && chance(0.3) ? channels : width(is_odd), groups = 1, dilation = 1,
            stride = among({1, 1, 1, 2});
    std::vector<int64_t> kernel(sides.size(), among({1, 1, 1, 1, 3, 3, 3, 3, 5, 7}));
    if (chance(is_odd ? 0.12 : 0.22)) {
      groups = channels;
      filters = channels * (is_odd ? among({1, 1, 2}) : 1);
      kernel.assign(sides.size(), among({3, 3, 3, 5, 7}));
    } else if (chance(is_odd ? 0.15 : 0.05)) {
      groups = std::gcd(channels, size(2, 64));
      filters = groups * size(1, 48);
    }
    const int kind = is_odd ? among({0, 0, 1, 2, 3, 4}) : 0;
    const auto longest = static_cast<double>(std::array{800, 28, 9}[sides.size() - 1]);
    if (kind == 1) dilation = size(2, static_cast<double>(sides[0]));
    if (kind == 2) kernel.assign(sides.size(), size(8, longest));
    if (kind == 3) kernel.assign(sides.size(), (stride = size(3, longest / 2)) * among({1, 1, 2, 4}));
    std::vector<int64_t> pad(sides.size(), kernel[0] == stride || chance(0.1) ? 0 : dilation * (kernel[0] - 1) / 2);
    if (const size_t axis = generator_() % sides.size(); kind == 4) {
      kernel[axis] = sides[axis];
      pad[axis] = 0;
    }
    return fmt::format(
        "conv filters={} groups={} kernel={} stride={} dilation={} pad={} {}", filters, groups, fmt::join(kernel, "x"),
        stride, dilation, fmt::join(pad, "x"),
        among({"w.constant=1", "w.constant=1", "w.constant=1 bias=1 act=relu", "pass=forward", "pass=backward_data",
               "pass=backward_data", "pass=backward_filter", "pass=backward_filter"}));
  }

  std::mt19937_64 generator_;
};

bool is_moderate(const Problem& problem, double size) {
  double elements = 0;
  for (const Argument& argument : problem.arguments())
    elements += argument.is_tensor() ? volume(argument.layout.extents) : 0;
  const double work = problem.operations() + 40 * elements;
  return 2e6 < work && work < 1.5e9 * size && elements < 1.2e7 * size;
}

}  // namespace

std::string random_layer(int seed, double size) {
  for (Draw draw(seed);;) {
    try {
      if (const std::unique_ptr<const Problem> problem = parse_problem(draw.layer()); is_moderate(*problem, size))
        return problem->canonical();
    } catch (const Error& error) {
      if (error.fault() != Fault::invalid) throw;  // else the window is larger than the input
    }
  }
}

}  // namespace cj::fit
