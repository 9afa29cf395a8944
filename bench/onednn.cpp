#include "bench/onednn.h"

#ifdef CONVJIT_HAS_ONEDNN
#include <oneapi/dnnl/dnnl.hpp>

namespace cj::bench {
namespace {

using conv::Result;
using dnnl::memory;
constexpr auto f32 = memory::data_type::f32;

memory::desc data_of(const Layout& layout, int axes) {
  using enum memory::format_tag;
  const bool is_last = layout == dense_layout(layout.extents, channels_last);
  return {with_given_axes(layout.extents, axes), f32,
          (is_last ? std::array{nwc, nhwc, ndhwc} : std::array{ncw, nchw, ncdhw})[axes - 1]};
}

memory::desc filter_of(const conv::Convolution& conv) {
  using enum memory::format_tag;
  memory::dims extents = with_given_axes(conv.w.extents, conv.axes);
  if (conv.groups > 1) {
    extents[0] = conv.filters();
    extents.insert(extents.begin(), conv.groups);
  }
  return {extents, f32, std::array{abc, abcd, abcde, abcdef}[extents.size() - 3]};
}

memory::desc any_layout(const memory::desc& like) { return {like.get_dims(), f32, memory::format_tag::any}; }

std::function<void()> way(const conv::ConvolutionProblem& problem, const memory& x, const memory& w, const memory& y,
                          bool may_reorder) {
  const conv::Convolution& conv = problem.conv;
  memory::dims strides, gaps, before, after;
  for (const Axis& axis : std::span(conv.window).last(conv.axes)) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.pad);
    after.push_back(axis.end_pad());
  }
  const dnnl::engine engine = x.get_engine();
  const auto wanted = [&](const memory& user) { return may_reorder ? any_layout(user.get_desc()) : user.get_desc(); };
  const memory::desc xs = wanted(x), ws = any_layout(w.get_desc()), ys = wanted(y);
  constexpr auto direct = dnnl::algorithm::convolution_direct;
  const auto kind =
      problem.conv.result == Result::y ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training;
  const dnnl::convolution_forward::primitive_desc forward(engine, kind, direct, xs, ws, ys, strides, gaps, before,
                                                          after);
  dnnl::primitive_desc plan = forward;
  std::array roles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  std::array tensors{x, w, y};  // the result is last
  if (problem.conv.result == Result::x) {
    plan = dnnl::convolution_backward_data::primitive_desc(engine, direct, xs, ws, ys, strides, gaps, before, after,
                                                           forward);
    roles = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
    tensors = {y, w, x};
  } else if (problem.conv.result == Result::w) {
    plan = dnnl::convolution_backward_weights::primitive_desc(engine, direct, xs, ws, ys, strides, gaps, before, after,
                                                              forward);
    roles = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
    tensors = {x, y, w};
  }

  using Arguments = std::unordered_map<int, memory>;
  std::vector<std::pair<dnnl::primitive, Arguments>> steps;
  dnnl::stream stream(engine);
  Arguments inner;
  for (size_t i = 0; i < roles.size(); ++i) {
    const memory::desc chosen = plan.query_md(dnnl::query::exec_arg_md, roles[i]);
    const memory& own = inner[roles[i]] = chosen == tensors[i].get_desc() ? tensors[i] : memory(chosen, engine);
    if (i == 2) steps.emplace_back(dnnl::primitive(plan), inner);
    if (own == tensors[i]) continue;
    const memory &from = i == 2 ? own : tensors[i], &to = i == 2 ? tensors[i] : own;
    steps.emplace_back(dnnl::reorder(from, to), Arguments{{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
    if (from != w || !conv.is_filter_constant) continue;
    steps.back().first.execute(stream, steps.back().second);
    steps.pop_back();
  }
  return [stream, steps]() mutable {
    for (const auto& [primitive, arguments] : steps) primitive.execute(stream, arguments);
    stream.wait();
  };
}

}  // namespace

std::string onednn_version() {
  return fmt::format("{}.{}.{}", dnnl::version()->major, dnnl::version()->minor, dnnl::version()->patch);
}

std::vector<std::function<void()>> onednn_ways(const conv::ConvolutionProblem& problem, void* x, void* w, void* y) {
  const conv::Convolution& conv = problem.conv;
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const memory input(data_of(conv.x, conv.axes), engine, x), filter(filter_of(conv), engine, w),
      output(data_of(conv.y, conv.axes), engine, y);
  return {way(problem, input, filter, output, false), way(problem, input, filter, output, true)};
}

}  // namespace cj::bench
#else
std::string cj::bench::onednn_version() { return "not found"; }
std::vector<std::function<void()>> cj::bench::onednn_ways(const conv::ConvolutionProblem&, void*, void*, void*) {
  return {};
}
#endif
