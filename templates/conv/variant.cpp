#include "templates/conv/variant.h"

#include <fmt/format.h>

#include "templates/blocks/copy.h"
#include "templates/gpu/items.h"

namespace cj::conv {

Site Site::for_same_memory(const Convolution& other) const {
  Site site{builder, target, other, x, w, y, bias, residual, packed_argument, needs_plain_sums};
  site.x.layout = other.x;
  site.w.layout = other.w;
  site.y.layout = other.y;
  if (site.residual && other.residual) site.residual->layout = *other.residual;
  return site;
}

Address Site::filter_memory(int64_t elements, std::string_view arrangement, std::optional<ir::Scalar> scalar) const {
  // Tensor cores read the half types themselves.
  const ir::Scalar element = scalar.value_or(target.is_gpu() ? conv.stored : conv.scalar);
  if (!conv.is_filter_constant) return builder.scratch("filter", element, elements);
  std::string start = std::to_string(w.base.offset.constant());
  for (const auto& [copy, step] : w.base.offset.terms())
    start += fmt::format(" by {} to {}", step, builder.range(copy).max);
  return builder.allocate(
      packed_argument, "packed", element, elements,
      fmt::format("{} of {} groups, {} by {} from {}, {} {}", arrangement, conv.groups, fmt::join(conv.w.extents, "x"),
                  fmt::join(conv.w.strides, "x"), start, conv.group_skew, conv.is_flipped));
}

Tensor Site::copy_of_filter(const Order& order) const {
  const Layout layout = dense_layout(conv.w.extents, order);
  const Tensor copy{&builder, filter_memory(layout.span(), fmt::format("dense {}", fmt::join(order, ""))), layout};
  if (target.is_gpu()) {
    gpu::for_each_vector(builder, "pack", filter_phase(), layout, 1, [&](const Lanes& one) {
      copy.store(filters_of(builder.divide(one.first[dim::batch], conv.filters())).load({conv.scalar, 1}, one), one);
    });
    return copy;
  }
  builder.stage("pack", filter_phase(), 1, [&](const Index&) {
    builder.loop(conv.groups, [&](const Index& group) {
      const Box box = Box(layout.extents).with(dim::batch, {group * conv.filters(), conv.filters()});
      copy_box(target, conv.scalar, filters_of(group), box, copy);
    });
  });
  return copy;
}

}  // namespace cj::conv
