#include "bench/onednn.h"

#ifdef CONVJIT_HAS_ONEDNN
#include <oneapi/dnnl/dnnl.hpp>

namespace cj::bench {
namespace {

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

std::function<void()> way(const conv::Convolution& conv, const memory& x, const memory& w, const memory& y,
                          bool may_reorder) {
  memory::dims strides, gaps, before, after;
  for (const Axis& axis : std::span(conv.window).last(conv.axes)) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.pad);
    after.push_back(axis.end_pad());
  }
  const dnnl::engine engine = x.get_engine();
  const auto wanted = [&](const memory& user) { return may_reorder ? any_layout(user.get_desc()) : user.get_desc(); };
  const dnnl::convolution_forward::primitive_desc plan(
      engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, wanted(x),
      any_layout(w.get_desc()), wanted(y), strides, gaps, before, after);
  const auto inner = [&](const memory& user, const memory::desc& chosen) {
    return chosen == user.get_desc() ? user : memory(chosen, engine);
  };
  const memory inner_x = inner(x, plan.src_desc()), inner_w = inner(w, plan.weights_desc()),
               inner_y = inner(y, plan.dst_desc());

  std::vector<std::pair<dnnl::primitive, std::unordered_map<int, memory>>> steps;
  if (inner_x != x) steps.push_back({dnnl::reorder(x, inner_x), {{DNNL_ARG_FROM, x}, {DNNL_ARG_TO, inner_x}}});
  steps.push_back({dnnl::convolution_forward(plan),
                   {{DNNL_ARG_SRC, inner_x}, {DNNL_ARG_WEIGHTS, inner_w}, {DNNL_ARG_DST, inner_y}}});
  if (inner_y != y) steps.push_back({dnnl::reorder(inner_y, y), {{DNNL_ARG_FROM, inner_y}, {DNNL_ARG_TO, y}}});
  dnnl::stream stream(engine);
  if (inner_w != w) dnnl::reorder(w, inner_w).execute(stream, {{DNNL_ARG_FROM, w}, {DNNL_ARG_TO, inner_w}});
  return [stream, steps]() mutable {
    for (const auto& [primitive, arguments] : steps) primitive.execute(stream, arguments);
    stream.wait();
  };
}

}  // namespace

std::string onednn_version() {
  return fmt::format("{}.{}.{}", dnnl::version()->major, dnnl::version()->minor, dnnl::version()->patch);
}

std::vector<std::function<void()>> onednn_ways(const conv::Convolution& conv, void* x, void* w, void* y) {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const memory input(data_of(conv.x, conv.axes), engine, x), filter(filter_of(conv), engine, w),
      output(data_of(conv.y, conv.axes), engine, y);
  return {way(conv, input, filter, output, false), way(conv, input, filter, output, true)};
}

}  // namespace cj::bench
#else
std::string cj::bench::onednn_version() { return "not found"; }
std::vector<std::function<void()>> cj::bench::onednn_ways(const conv::Convolution&, void*, void*, void*) { return {}; }
#endif
