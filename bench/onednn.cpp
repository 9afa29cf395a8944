#include "bench/onednn.h"

#ifdef CONVJIT_HAS_ONEDNN
#include <oneapi/dnnl/dnnl.hpp>

namespace cj::bench {
namespace {

using conv::Result;
using dnnl::memory;

memory::data_type type_of(ir::Scalar scalar) {
  using enum memory::data_type;
  return scalar == ir::Scalar::u8 ? u8 : scalar == ir::Scalar::bf16 ? bf16 : f32;
}

memory::desc data_of(const conv::Convolution& conv, const Layout& layout) {
  using enum memory::format_tag;
  const bool is_last = layout == dense_layout(layout.extents, channels_last);
  return {with_given_axes(layout.extents, conv.axes), type_of(conv.stored),
          (is_last ? std::array{nwc, nhwc, ndhwc} : std::array{ncw, nchw, ncdhw})[conv.axes - 1]};
}

memory::desc filter_of(const conv::Convolution& conv) {
  using enum memory::format_tag;
  memory::dims extents = with_given_axes(conv.w.extents, conv.axes);
  if (conv.groups > 1) {
    extents[0] = conv.filters();
    extents.insert(extents.begin(), conv.groups);
  }
  return {extents, conv.is_integer() ? memory::data_type::s8 : type_of(conv.stored),
          std::array{abc, abcd, abcde, abcdef}[extents.size() - 3]};
}

memory::desc any_layout(const memory::desc& like) {
  return {like.get_dims(), like.get_data_type(), memory::format_tag::any};
}

std::function<void()> way(const conv::ConvolutionProblem& problem, const memory& x, const memory& w, const memory& y,
                          void* scale, bool may_reorder) {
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
  dnnl::primitive_attr attributes;
  if (scale) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, conv.groups > 1 ? 3 : 1);
  const dnnl::convolution_forward::primitive_desc forward(engine, kind, direct, xs, ws, ys, strides, gaps, before,
                                                          after, attributes);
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
  if (scale) {
    const memory::desc each_filter({conv.w.extents[dim::batch]}, memory::data_type::f32, memory::format_tag::a);
    inner[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = memory(each_filter, engine, scale);
  }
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

std::vector<std::function<void()>> onednn_ways(const conv::ConvolutionProblem& problem, void* x, void* w, void* y,
                                               void* scale) {
  const conv::Convolution& conv = problem.conv;
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const memory input(data_of(conv, conv.x), engine, x), filter(filter_of(conv), engine, w),
      output(data_of(conv, conv.y), engine, y);
  try {
    return {way(problem, input, filter, output, scale, false), way(problem, input, filter, output, scale, true)};
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented) throw;
    return {};  // as for bf16 without AVX-512
  }
}

}  // namespace cj::bench
#else
std::string cj::bench::onednn_version() { return "not found"; }
std::vector<std::function<void()>> cj::bench::onednn_ways(const conv::ConvolutionProblem&, void*, void*, void*, void*) {
  return {};
}
#endif
