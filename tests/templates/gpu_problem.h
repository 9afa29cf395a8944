#pragma once

#include <climits>
#include <set>

#include "runtime/tools/lists/problem_list.h"
#include "tests/templates/checker.h"
#include "tests/templates/random_problem.h"

namespace cj::test {

/// The seed also picks the type.
inline std::string random_gpu_problem(Family family, int seed, double products) {
  const std::array keys{"type=f32", "type=f16", "type=f64", "type=bf16",
                        family < Family::pooling ? "type=f32 math=tf32" : "type=f32"};
  return with_keys(random_problem(family, seed, products), keys[seed % keys.size()]);
}

/// None of the prologues leaves a 0 alone.
inline std::string random_prologue_problem(int seed, double products) {
  const auto problem = parse_problem(random_gpu_problem(Family::forward, seed, products));
  std::string zeros;
  for (size_t axis = 2; axis < problem->arguments()[0].shape.size(); ++axis) zeros += "x0";
  const std::array prologues{
      fmt::format("mul(x0,x1);add(t0,x2);relu(t1) x1.strides=0x1{0} x2.strides=0x1{0}", zeros),
      fmt::format("sigmoid(x1);add(x0,t0) x1.strides=1x{}{}", problem->arguments()[0].shape[0] + 1, zeros),
      std::string("sub(x0,x1);add(t0,1)"), std::string("sigmoid(x0)")};
  return problem->canonical() + " prologue=" + prologues.at(seed % prologues.size());
}

inline constexpr const char* channels_last_filters = "w.layout=ohwi dw.layout=ohwi";

/// Its channels and filters come in whole vectors, as tensor maps need.
inline std::string random_mapped_problem(int seed) {
  Random random(seed);
  const int axes = random.among<int>({1, 2, 2, 2, 3}), side = std::array{0, 90, 13, 6}.at(axes);
  const auto by_axis = [&](int least, int most) {
    std::string text = std::to_string(random.between(least, most));
    for (int i = 1; i < axes; ++i) text += fmt::format("x{}", random.between(least, most));
    return text;
  };
  for (;;) {
    const bool is_pointwise = random.between(0, 3) == 0;
    const std::string text =
        fmt::format("{} input={}x{}x{} filters={} kernel={} stride={} dilation={} pad={} layout={}",
                    std::array{"conv type=f16", "conv type=bf16 pass=backward_filter",
                               "conv type=f16 pass=backward_data", "conv math=tf32 bias=1", "conv type=s8",
                               "conv_transpose type=f16 act=relu", "conv type=f16 pass=backward_filter"}
                        .at(seed % 7),
                    random.between(1, 3), 16 * random.between(1, 9), by_axis(1, side), 8 * random.between(1, 20),
                    by_axis(1, is_pointwise ? 1 : 3), by_axis(1, 2), by_axis(1, 2), by_axis(0, is_pointwise ? 0 : 2),
                    random.among<std::string>({"nhwc", "nhwc", "nchw"}));
    if (const auto problem = parse_if_it_fits(text); problem && problem->operations() < 3e7)
      return seed % 3 == 0 ? text : SharedKeys(channels_last_filters).parse(text)->canonical();
  }
}

/// The variant, and those of its features that have code of their own.
inline std::string kind_of(const std::string& schedule) {
  const std::string first = schedule.substr(0, schedule.find('/')) + ',';
  std::string kind = first.substr(0, first.find(':'));
  for (const auto& [knob, off] : {std::pair{"matrix", "=0,"}, {"parts", "=1,"}, {"team", "=1,"}, {"turned", "=0,"}}) {
    const size_t place = first.find(knob);
    if (place != std::string::npos && first.compare(place + std::strlen(knob), 3, off) != 0)
      kind += std::string(" ") + knob;
  }
  return first.find("matrix=2") == std::string::npos ? kind : kind + " in bulk";
}

/// One schedule of each kind, where a staged input and a deeper pipeline count as kinds too.
inline void check_each_kind(Checker& checker, int most_phases = INT_MAX) {
  for (std::set<std::tuple<std::string, bool, bool>> seen; const auto& [schedule, cycles] : checker.candidates()) {
    const std::string first = schedule.substr(0, schedule.find('/'));
    if (std::ranges::count(schedule, '/') >= most_phases) continue;
    if (seen.emplace(kind_of(schedule), first.ends_with("staged=1"), first.find("ahead=0") == std::string::npos).second)
      checker.check(schedule);
  }
}

inline std::set<std::string> gpu_kinds(Family family) {
  const std::vector<std::set<std::string>> kinds{
      {"plain", "direct", "gemm", "gemm parts", "gemm matrix", "gemm matrix parts", "gemm matrix in bulk"},
      {"gather", "spread", "fill", "direct", "gemm", "gemm matrix", "gemm matrix in bulk"},
      {"plain", "lanewise team", "lanewise parts team", "gemm", "gemm parts", "gemm matrix", "gemm matrix parts",
       "gemm matrix in bulk"},
      {"gather", "direct", "gemm", "gemm matrix"},
      {"plain", "patches", "patches team"},
      {"copy", "copy turned"},
      {"sweep"}};
  return kinds[static_cast<int>(family)];
}

}  // namespace cj::test
