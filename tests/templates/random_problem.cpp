#include "tests/templates/random_problem.h"

#include <fmt/format.h>

#include <numeric>

#include "templates/problem.h"

namespace cj::test {
namespace {

using Numbers = std::vector<int64_t>;
using Texts = std::vector<std::string>;

std::string random_geometry(Random& random) {
  const auto axes = random.among<int64_t>({1, 2, 2, 2, 2, 3});
  const auto groups = random.among<int64_t>({1, 1, 1, 2, 3, random.between(2, 70)});
  const auto per_group = [&] {
    return groups > 3 ? random.among<int64_t>({1, 1, 1, 2, 4})
                      : random.among<int64_t>({1, 3, 16, 64, random.between(1, 40), random.between(1, 200)});
  };
  Numbers input{random.among<int64_t>({1, 1, 1, 2, 3, random.between(0, 20)}), groups * per_group()};
  const int64_t filters = groups * per_group();
  const bool is_regular = random.one_in(2);  // as in networks, and as Winograd's method needs
  const auto usual_kernel = random.among<int64_t>({1, 3, 3, 5});
  const auto usual_stride = random.among<int64_t>({1, 1, 2});
  Numbers kernel, stride, dilation;
  Texts pad;
  for (int64_t axis = 0; axis < axes; ++axis) {
    input.push_back(random.between(1, random.among<int64_t>({4, 12, 30, 150})));
    kernel.push_back(is_regular ? usual_kernel : random.among<int64_t>({1, 2, 3, random.between(1, 13)}));
    stride.push_back(is_regular ? usual_stride : random.among<int64_t>({1, 1, 2, 3, 5}));
    dilation.push_back(is_regular ? 1 : random.among<int64_t>({1, 1, 1, 2, 3}));
    const int64_t most = random.among<int64_t>({0, kernel.back() - 1, 9});
    const int64_t begin = random.between(0, most);
    pad.push_back(is_regular ? std::to_string(usual_kernel / 2) : fmt::format("{}:{}", begin, random.between(0, most)));
  }
  return fmt::format("conv input={} filters={} groups={} kernel={} stride={} dilation={} pad={} round={}",
                     fmt::join(input, "x"), filters, groups, fmt::join(kernel, "x"), fmt::join(stride, "x"),
                     fmt::join(dilation, "x"), fmt::join(pad, "x"), random.one_in(5) ? "ceil" : "floor");
}

std::string random_features(Random& random) {
  std::string text =
      " layout=" + random.among<std::string>({"nchw", "nchw", "nhwc", "nhwc", "nhwc", "chwn", "nchw8c", "nchw16c"});
  for (const char* flag : {" bias=1", " w.constant=1"}) text += random.one_in(2) ? flag : "";
  for (const char* flag : {" residual=1", " type=f64", " accumulate=-0.5"}) text += random.one_in(4) ? flag : "";
  if (random.one_in(2))
    text += " act=" + random.among<std::string>(
                          {"relu", "relu6", "leaky_relu slope=0.3", "sigmoid", "tanh", "silu", "hardswish", "gelu"});
  return text;
}

/// Dimensions in any order, with gaps. An input may repeat its elements.
Numbers random_strides(Random& random, const Argument& argument) {
  std::vector<size_t> order(argument.shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random.between(0, static_cast<int64_t>(i))]);
  Numbers strides(order.size());
  auto stride = random.among<int64_t>({1, 1, 2, 3, 5});
  for (const size_t d : order) {
    if (argument.role != Role::output && random.one_in(10)) continue;
    strides[d] = stride;
    stride = stride * std::max<int64_t>(argument.shape[d], 1) + random.among<int64_t>({0, 0, 1, 3});
  }
  return strides;
}

std::string random_placement(Random& random, const Argument& argument) {
  if (!argument.is_tensor() || argument.name == "bias" || !random.one_in(4)) return "";
  if (random.one_in(2))
    return fmt::format(" {}.strides={}", argument.name, fmt::join(random_strides(random, argument), "x"));
  const Texts names =
      argument.name == "w" ? Texts{"ohwi", "hwio", "ihwo"} : Texts{"nchw", "nhwc", "chwn", "nchw8c", "nchw16c"};
  return fmt::format(" {}.layout={}", argument.name, random.among(names));
}

}  // namespace

std::string random_convolution(int seed, double products) {
  Random random(seed);
  while (true) {
    std::string text = random_geometry(random);
    text += random_features(random);
    std::unique_ptr<const Problem> problem;
    try {
      problem = parse_problem(text);
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("the padded input has only") == std::string_view::npos) throw;
      continue;
    }
    if (problem->operations() > 2 * products || static_cast<double>(problem->arguments()[0].bytes()) > products)
      continue;
    for (const Argument& argument : problem->arguments()) text += random_placement(random, argument);
    return text;
  }
}

}  // namespace cj::test
