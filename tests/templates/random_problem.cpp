#include "tests/templates/random_problem.h"

#include <fmt/ranges.h>

#include <numeric>

#include "templates/operators.h"

namespace cj::test {
namespace {

using Numbers = std::vector<int64_t>;
using Texts = std::vector<std::string>;

std::string random_window(Random& random, int64_t axes, Family family) {
  const bool is_regular = random.one_in(2);  // as in networks, and as Winograd's method needs
  const auto usual_kernel = random.among<int64_t>({family == Family::pooling ? 2 : 1, 3, 3, 5});
  const auto usual_stride = random.among<int64_t>({1, 1, 2});
  Numbers kernel, stride, dilation, output_pad;
  Texts pad;
  for (int64_t axis = 0; axis < axes; ++axis) {
    kernel.push_back(is_regular ? usual_kernel : random.among<int64_t>({1, 2, 3, random.between(1, 13)}));
    stride.push_back(is_regular ? usual_stride : random.among<int64_t>({1, 1, 2, 3, 5}));
    dilation.push_back(is_regular ? 1 : random.among<int64_t>({1, 1, 1, 2, 3}));
    output_pad.push_back(random.between(0, std::max(stride.back(), dilation.back()) - 1));
    const int64_t most = random.among<int64_t>({0, kernel.back() - 1, 9});
    const int64_t begin = random.between(0, most);
    pad.push_back(is_regular ? std::to_string(usual_kernel / 2) : fmt::format("{}:{}", begin, random.between(0, most)));
  }
  const std::string last = family == Family::transposed ? fmt::format("output_pad={}", fmt::join(output_pad, "x"))
                           : random.one_in(5)           ? "round=ceil"
                                                        : "round=floor";
  return fmt::format(" kernel={} stride={} dilation={} pad={} {}", fmt::join(kernel, "x"), fmt::join(stride, "x"),
                     fmt::join(dilation, "x"), fmt::join(pad, "x"), last);
}

std::string random_pooling(Random& random, const std::string& input, int64_t axes) {
  const auto kind =
      random.among<std::string>({"maxpool", "maxpool indices=flat", "maxpool indices=compact", "avgpool", "lppool"});
  std::string text = kind + input;
  if (kind == "avgpool") text += " divisor=" + random.among<std::string>({"valid", "padded", "kernel", "-2.5"});
  if (kind == "lppool")
    text +=
        " p=" + random.among<std::string>({"1", "2", "2 eps=1.5", "2.5", "3 eps=3", "7", "9.5 eps=40", "200", "1000"});
  if (!random.one_in(4)) return text + random_window(random, axes, Family::pooling);
  Numbers output(axes);
  for (int64_t& bins : output) bins = random.among<int64_t>({1, 1, 2, 7, random.between(1, 20)});
  return fmt::format("{} output={}", text, fmt::join(output, "x"));
}

std::string random_companion(Random& random, const std::string& input, const Numbers& extents) {
  Numbers some, axes;
  Texts pad;
  for (int64_t d = 0; d < std::ssize(extents); ++d) {
    some.push_back(random.one_in(2) ? 1 : extents[d]);
    if (random.one_in(2) || (axes.empty() && d + 1 == std::ssize(extents))) axes.push_back(d);
    if (d >= first_axis) pad.push_back(random.among<std::string>({"0", "1", "2:0", "0:3", "19:1"}));
  }
  const std::string lrn = fmt::format("lrn{} size={}", input, random.among<int64_t>({1, 2, 5, random.between(1, 40)}));
  return random.among<std::string>(
      {fmt::format("pad{} pad={}", input, fmt::join(pad, "x")), lrn + " alpha=0.7",
       lrn + random.among<std::string>({" alpha=2 beta=0.5 k=2", " beta=0", " alpha=1 beta=1.3 k=0.5"}),
       "prelu" + input, fmt::format("prelu{} slopes={}", input, fmt::join(some, "x")), "l2norm" + input,
       fmt::format("l2norm{} axes={} eps={}", input, fmt::join(axes, "x"), random.one_in(2) ? 1e-12 : 2.5),
       "dropout" + input,
       fmt::format("dropout{} mask={} rescale={}", input, fmt::join(some, "x"), random.between(0, 1))});
}

std::string random_features(Random& random, Family family) {
  std::string text =
      " layout=" + random.among<std::string>({"nchw", "nchw", "nhwc", "nhwc", "nhwc", "chwn", "nchw8c", "nchw16c"});
  for (const char* flag : {" type=f64", " accumulate=-0.5"}) text += random.one_in(4) ? flag : "";
  if (family >= Family::pooling) return text + (random.one_in(2) ? " pass=backward" : "");

  const Family pass = family == Family::transposed ? families[random.between(0, 2)] : family;
  text += " pass=" + name_of(pass);
  if (random.one_in(2)) text += " bias=1";
  if (pass != Family::backward_filter && random.one_in(2)) text += " w.constant=1";
  if (pass == Family::forward && random.one_in(4)) text += " residual=1";
  if (pass == Family::forward && random.one_in(2))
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
  const Texts placed{"x", "y", "dx", "dy", "w", "dw", "residual"};
  if (std::ranges::count(placed, argument.name) == 0 || !random.one_in(4)) return "";
  if (random.one_in(2))
    return fmt::format(" {}.strides={}", argument.name, fmt::join(random_strides(random, argument), "x"));
  const Texts names =
      argument.name.ends_with('w') ? Texts{"ohwi", "hwio", "ihwo"} : Texts{"nchw", "nhwc", "chwn", "nchw8c", "nchw16c"};
  return fmt::format(" {}.layout={}", argument.name, random.among(names));
}

}  // namespace

std::string name_of(Family family) {
  return Texts{"forward", "backward_data", "backward_filter", "transposed",
               "pooling", "reorder",       "companions",      "sparse"}[static_cast<int>(family)];
}

std::string random_geometry(Random& random, Family family) {
  const auto axes = random.among<int64_t>({1, 2, 2, 2, 2, 3});
  const auto groups = random.among<int64_t>({1, 1, 1, 2, 3, random.between(2, 70)});
  const auto per_group = [&] {
    return groups > 3 ? random.among<int64_t>({1, 1, 1, 2, 4})
                      : random.among<int64_t>({1, 3, 16, 64, random.between(1, 40), random.between(1, 200)});
  };
  Numbers extents{random.among<int64_t>({1, 1, 1, 2, 3, random.between(0, 20)}), groups * per_group()};
  for (int64_t axis = 0; axis < axes; ++axis)
    extents.push_back(random.between(1, random.among<int64_t>({4, 12, 30, 150})));
  const std::string input = fmt::format(" input={}", fmt::join(extents, "x"));
  if (family == Family::reorder) return "reorder" + input;
  if (family == Family::companions) return random_companion(random, input, extents);
  if (family == Family::pooling) return random_pooling(random, input, axes);
  const int64_t filters = groups * per_group();
  return fmt::format("conv{}{} filters={} groups={}{}", family == Family::transposed ? "_transpose" : "", input,
                     filters, groups, random_window(random, axes, family));
}

std::unique_ptr<const Problem> parse_if_it_fits(const std::string& text) {
  try {
    return parse_problem(text);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.find("the padded input has only") == message.npos && message.find("leaves none") == message.npos) throw;
    return nullptr;
  }
}

std::string random_problem(Family family, int seed, double products) {
  Random random(seed);
  const bool is_sparse = family == Family::sparse;
  if (is_sparse)
    family = random.among<Family>({Family::forward, Family::backward_data, Family::backward_filter, Family::pooling});
  while (true) {
    std::string text = random_geometry(random, family);
    text += random_features(random, family);
    const std::unique_ptr<const Problem> problem = parse_if_it_fits(text);
    const auto is_large = [&](const Argument& argument) {
      return argument.is_tensor() && static_cast<double>(argument.bytes()) > products;
    };
    if (!problem || problem->operations() > 2 * products || std::ranges::any_of(problem->arguments(), is_large))
      continue;
    std::string formats;
    for (const Argument& argument : problem->arguments()) {
      const bool is_open = argument.name == "x" || argument.name == "dy" || argument.name == "w";
      if (is_sparse && is_open && !random.one_in(3)) {
        formats += fmt::format(" {}.format=csr", argument.name);
      } else {
        text += random_placement(random, argument);
      }
      if (argument.name == "y" && (is_sparse || family == Family::companions) && random.one_in(3))
        text += " count_nonzeros=1";
    }
    if (!is_sparse || !formats.empty()) return text + formats;
  }
}

std::string random_integer_problem(int seed, double products) {
  Random random(seed);
  const auto family = random.among<Family>({Family::forward, Family::forward, Family::forward, Family::transposed,
                                            Family::pooling, random.one_in(2) ? Family::reorder : Family::companions});
  const auto zero = [&](const char* tensor, const std::string& type) {
    return fmt::format(" {}.zero={}", tensor,
                       random.among<int64_t>({0, 128, random.between(0, 255)}) - (type == "s8" ? 128 : 0));
  };
  const auto type = random.among<std::string>({"u8", "u8", "s8"}),
             result = random.among<std::string>({"u8", "s8", "f32", "s32"});
  while (true) {
    std::string text = random_problem(family, static_cast<int>(random.between(0, 1 << 30)), products);
    const auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
    if (has("pass=backward") || has("nchw8c") || has("nchw16c") || has("accumulate") || has("type=") || has("lppool") ||
        (family == Family::companions && !text.starts_with("pad")))
      continue;
    text += " type=" + type + (has("maxpool") || has("reorder") ? "" : zero("x", type));
    if (!has("conv") || (result == "s32" && (has("act=") || has("residual")))) return text;
    text += " y.type=" + result;
    if (!result.ends_with('8')) return text;
    text += zero("y", result) + random.among<std::string>({"", " y.scale=0.047", " y.scale=2"});
    return has("residual=1") ? text + zero("residual", result) + " residual.scale=0.3" : text;
  }
}

std::string mutated(Random& random, const std::string& schedule) {
  std::string text;
  for (const std::string_view knob : split(schedule, ',')) {
    if (knob.find('/') != std::string_view::npos) {  // where one part ends and the next begins
      text += fmt::format("{}{}", text.empty() ? "" : ",", knob);
      continue;
    }
    const auto number = random.among<int64_t>(
        {0, 1, 2, 3, random.between(1, 40), int64_t{1} << random.between(2, 8), int64_t{1} << 30, int64_t{1} << 40});
    text += text.empty() ? "" : ",";
    text += random.one_in(3) ? fmt::format("{}={}", knob.substr(0, knob.find('=')), number) : std::string(knob);
  }
  return text;
}

}  // namespace cj::test
