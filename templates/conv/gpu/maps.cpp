#include "templates/conv/gpu/maps.h"

#include "compiler/ir/verify.h"

namespace cj::conv {
namespace {

constexpr int64_t any_stride = 16;  // that a map accepts, for an axis with one place

gpu::Factor::Lines lines_in(const Tensor& tensor, ir::TensorMap map) {
  if (!tensor.base.offset.terms().empty()) fail(Fault::internal, "a tensor map starts at a fixed place");
  map.buffer = tensor.base.buffer;
  map.offset = tensor.base.offset.constant();
  return {std::move(map), {}};
}

}  // namespace

PixelMap::PixelMap(const Layout& layout, Window window, ir::Scalar scalar) : map_{{{layout.extents[dim::channel], 1}}} {
  window[dim::batch] = {.input = layout.extents[dim::batch], .output = layout.extents[dim::batch]};
  bool last_is_plain = false;  // it has no window
  for (const int d : {dim::width, dim::height, dim::depth, dim::batch}) {
    const Axis& axis = window[d];
    const bool is_plain = axis.kernel == 1 && !axis.is_padded();
    const int64_t step = axis.output == 1 ? 1 : axis.stride, stride = layout.strides[d] * (is_plain ? step : 1);
    ir::TensorMap::Axis& last = map_.axes.back();
    if (is_plain && axis.output == 1) continue;
    if (is_plain && last_is_plain && stride == last.extent * last.stride) {
      last.count = last.extent *= axis.output;
      continue;
    }
    map_.axes.push_back(is_plain ? ir::TensorMap::Axis{axis.output, stride, axis.output}
                                 : ir::TensorMap::Axis{axis.input, axis.input == 1 ? any_stride : stride, axis.output,
                                                       -axis.pad, step, axis.reach(1) - 1});
    dilations_.emplace_back(d, axis.dilation);
    last_is_plain = is_plain;
  }
  if (!last_is_plain) map_.axes.push_back({1, any_stride});
  map_.axes.back().count = 0;
  exists_ = layout.block == 1 && layout.is_contiguous(dim::channel) && ir::is_within_limits(map_, scalar);
}

gpu::Factor::Lines PixelMap::lines(const Tensor& tensor, Index pixel, const Point& tap) const {
  gpu::Factor::Lines lines = lines_in(tensor, map_);
  lines.starts.push_back({tap[dim::channel]});
  for (size_t i = 1; i + 1 < map_.axes.size(); ++i) {
    const auto [d, dilation] = dilations_[i - 1];
    const auto [rest, place] = gpu::divided(*tensor.builder, pixel, map_.axes[i].count);
    lines.starts.push_back({place, tap[d] * dilation});
    pixel = rest;
  }
  lines.starts.push_back({pixel});
  return lines;
}

FilterMap::FilterMap(const Layout& layout, bool runs_along_channels, ir::Scalar scalar)
    : dimensions_{dim::batch, dim::channel} {
  if (runs_along_channels) std::ranges::reverse(dimensions_);
  for (const int d : {dim::width, dim::height, dim::depth}) {
    if (layout.extents[d] > 1) dimensions_.push_back(d);
  }
  for (const int d : dimensions_)
    map_.axes.push_back({layout.extents[d], layout.extents[d] > 1 ? layout.strides[d]
                                            : map_.axes.empty()   ? 1
                                                                  : any_stride});
  exists_ = layout.block == 1 && ir::is_within_limits(map_, scalar);
}

gpu::Factor::Lines FilterMap::lines(const Tensor& tensor, const Point& first) const {
  gpu::Factor::Lines lines = lines_in(tensor, map_);
  for (const int d : dimensions_) lines.starts.push_back({first[d]});
  return lines;
}

}  // namespace cj::conv
