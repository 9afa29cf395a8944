#include "templates/conv/context.h"

#include <fmt/ranges.h>

#include "templates/gpu/items.h"

namespace cj::conv {

Memory Memory::from(const Convolution& conv, const Point& first_x, const Point& first_w, const Point& first_y) const {
  const auto move = [&](Address& start, const Layout& layout, const Point& first) {
    start = Tensor{&builder, start, layout}.at(first);
  };
  Memory part = *this;
  move(part.x, conv.x, first_x);
  move(part.w, conv.w, first_w);
  move(part.y, conv.y, first_y);
  for (size_t i = 0; i < conv.epilogue.operands.size(); ++i)
    move(part.operands[i], conv.epilogue.operands[i], conv.result == Result::y ? first_y : first_x);
  return part;
}

Context Memory::with(const Convolution& conv, const Target& target) const {
  const std::array<Tensor, 3> all{{{&builder, y, conv.y}, {&builder, x, conv.x}, {&builder, w, conv.w}}};  // by Result
  const Destination result{all[static_cast<size_t>(conv.result)], conv.epilogue, operands};
  Context context{builder, target, conv, all[1], all[2], all[0], result, packed_argument, needs_plain_sums};
  for (size_t i = 0; i < prologue_operands.size(); ++i)
    context.prologue_operands.push_back({&builder, prologue_operands[i], conv.prologue.operands[i]});
  return context;
}

Value Context::input(Type type, const Lanes& lanes) const {
  std::vector values{x.load(type, lanes)};
  for (const Tensor& operand : prologue_operands) values.push_back(operand.load(type, lanes));
  return conv.prologue ? conv.prologue.apply(values) : values[0];
}

Address Context::filter_memory(int64_t elements, std::string_view arrangement, std::optional<ir::Scalar> scalar) const {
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

Tensor Context::copy_of_filter(const Order& order) const {
  const Layout layout = dense_layout(conv.w.extents, order);
  const Tensor copy{&builder,
                    filter_memory(layout.span(), fmt::format("dense {}", fmt::join(order, "")),
                                  conv.is_integer() ? std::optional(ir::Scalar::s8) : std::nullopt),
                    layout};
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
