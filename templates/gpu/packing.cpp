#include "templates/gpu/packing.h"

#include "templates/gpu/items.h"

namespace cj::gpu {

Factor packed_shape(const Factor& factor, const Gemm::Choice& choice) {
  const int64_t run = 16 / ir::bytes_of(factor.scalar);
  return {.scalar = factor.scalar,
          .rows = round_up(factor.rows, run),
          .depth = round_up(factor.depth, choice.depth),
          .is_deep = choice.matrix != 0,
          .run = run,
          .is_nudged = choice.matrix == Gemm::of_warps && factor.scalar == ir::Scalar::f32,
          .is_mapped = choice.matrix == Gemm::of_warpgroups};
}

Factor pack(Builder& builder, ir::Phase phase, const Factor& factor, int64_t groups, const Gemm::Choice& choice,
            const std::function<Address(int64_t)>& allocate) {
  Factor packed = packed_shape(factor, choice);
  const Layout layout =
      dense_layout({1, 1, groups, packed.rows, packed.depth}, packed.is_deep ? channels_first : Order{0, 1, 2, 4, 3});
  const Tensor memory{&builder, allocate(layout.span()), layout};
  for_each_vector(builder, "pack", phase, layout, 1, [&](const Lanes& place) {
    const Index &row = place.first[dim::height], &depth = place.first[dim::width];
    Factor::Element element = factor.find(place.first[dim::depth], row, depth);
    element.conditions.insert(element.conditions.end(),
                              {{row, {.max = factor.rows - 1}}, {depth, {.max = factor.depth - 1}}});
    const Value value = builder.constant({ir::arithmetic_of(factor.scalar), 1}, 0);
    builder.guard(element.conditions, [&] { builder.assign(value, builder.load(value.type, element.address)); });
    memory.store(packed.is_nudged ? value * ir::tf32_nudge : value, place);
  });
  packed.find = [memory](const Index& group, const Index& row, const Index& depth) {
    return Factor::Element{memory.at({0, 0, group, row, depth})};
  };
  const ir::TensorMap map{
      {{packed.depth, 1}, {packed.rows, packed.depth}}, memory.base.buffer, memory.base.offset.constant()};
  packed.locate = [map](const Index& row, const Index& depth) { return Factor::Lines{map, {{depth}, {row}}}; };
  return packed;
}

}  // namespace cj::gpu
