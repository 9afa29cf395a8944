#include "templates/conv/variant.h"

#include <fmt/format.h>

namespace cj::conv {

Site Site::for_same_memory(const Convolution& other) const {
  Site site{builder, target, other, x, w, y, bias, residual, packed_argument};
  site.x.layout = other.x;
  site.w.layout = other.w;
  site.y.layout = other.y;
  if (site.residual && other.residual) site.residual->layout = *other.residual;
  return site;
}

Address Site::filter_memory(int64_t elements, std::string_view arrangement) const {
  if (!conv.is_filter_constant) return builder.scratch("filter", conv.scalar, elements);
  return builder.allocate(
      packed_argument, "packed", conv.scalar, elements,
      fmt::format("{} of {} groups, {} by {} from {}, {} {}", arrangement, conv.groups, fmt::join(conv.w.extents, "x"),
                  fmt::join(conv.w.strides, "x"), w.base.offset.constant(), conv.group_skew, conv.is_flipped));
}

}  // namespace cj::conv
