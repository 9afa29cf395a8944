// ONNX's operators that make constants, or rearrange elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "templates/graph/operators/call.h"

namespace cj::graph {
namespace {

Term integers(const Call& call, const Shape& shape, const Shape& numbers) {
  return {&call.graph, call.graph.literal(Array::of(Element::i64, shape, {numbers.begin(), numbers.end()}))};
}

Terms constant(const Call& call) {
  for (const char* name : {"value", "value_float", "value_floats", "value_int", "value_ints"}) {
    if (const Model::Attribute* const value = call.find(name))
      return {{&call.graph, call.graph.literal(value->array, call.outputs().front())}};
  }
  fail(Fault::unsupported, "only dense numbers are supported");
}

Terms constant_of_shape(const Call& call) {
  const Element element = call.find("value") ? call.find("value")->array.element() : Element::f32;
  return {expand(call[0].literal(element, {}, {call.number("value", 0)}), call.required_integers("shape", 0))};
}

Terms shape(const Call& call) {
  const int64_t rank = call[0]->rank();
  const auto place = [&](int64_t given) { return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank); };
  const int64_t start = place(call.integer("start", 0)), end = std::max(start, place(call.integer("end", rank)));
  return {integers(call, {end - start}, {call[0]->shape.begin() + start, call[0]->shape.begin() + end})};
}

Terms range(const Call& call) {
  const auto number = [&](size_t input) {
    if (call[input]->count() != 1) fail(Fault::invalid, "input {} must be one number", input);
    return call.numbers(input)[0];
  };
  const Number start = number(0), step = number(2);
  const Number distance = Array::of(call[0]->element, {}, {number(1) - start})[0];
  const Number count = std::ceil(is_real(call[0]->element) ? static_cast<double>(distance / step) : distance / step);
  if (step == 0 || !(count < 0x1p62L)) fail(Fault::invalid, "its range has no end");
  const int64_t size = count > 0 ? static_cast<int64_t>(count) : 0;
  call.graph.reserve_literal(size);
  Numbers numbers(size);
  for (int64_t i = 0; i < size; ++i) numbers[i] = start + i * step;
  return {call[0].literal(call[0]->element, {size}, numbers)};
}

Terms reshape_to(const Call& call) {
  const Term x = call[0];
  Shape shape = call.required_integers("shape", 1);
  for (int d = 0; d < std::min<int64_t>(std::ssize(shape), x->rank()) && call.integer("allowzero", 0) == 0; ++d)
    shape[d] = shape[d] == 0 ? x->shape[d] : shape[d];
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = x->count() / std::max<int64_t>(count_of(shape), 1);
  }
  return {reshape(x, shape)};
}

Terms flatten(const Call& call) {
  const Shape& shape = call[0]->shape;
  const int64_t axis = call.integer("axis", 1);
  const auto cut = axis == std::ssize(shape) ? shape.end() : shape.begin() + axis_of(axis, call[0]->rank());
  return {reshape(call[0], {count_of({shape.begin(), cut}), count_of({cut, shape.end()})})};
}

Terms squeeze(const Call& call) {
  const Axes axes = axes_of(call.integers("axes", 1).value_or(Shape{}), call[0]->rank());
  Shape shape;
  for (int d = 0; const int64_t extent : call[0]->shape) {
    const bool is_named = std::ranges::count(axes, d++) > 0;
    if (is_named && extent != 1) fail(Fault::invalid, "axis {} of {} is not 1", d - 1, spell(call[0]->shape));
    if (axes.empty() ? extent != 1 : !is_named) shape.push_back(extent);
  }
  return {reshape(call[0], shape)};
}

Terms unsqueeze(const Call& call) {
  const Shape given = call.required_integers("axes", 1);
  Shape shape = call[0]->shape;
  Axes axes = axes_of(given, static_cast<int>(shape.size() + given.size()));
  std::ranges::sort(axes);
  for (const int d : axes) shape.insert(shape.begin() + d, 1);
  return {reshape(call[0], shape)};
}

Terms transposed(const Call& call) {
  Axes order = all_axes(call[0]->rank());
  std::ranges::reverse(order);
  if (call.find("perm"))
    order = axes_of(call.for_each_axis("perm", order.size(), -call[0]->rank(), {}), call[0]->rank());
  return {transpose(call[0], order)};
}

Terms tile(const Call& call) {
  Term x = call[0];
  const Shape repeats = call.required_integers("repeats", 1);
  if (std::ssize(repeats) != x->rank()) fail(Fault::invalid, "it needs {} repeats", x->rank());
  for (int d = 0; d < x->rank(); ++d) {
    Shape single = x->shape, whole = single;
    single.insert(single.begin() + d, 1);
    Shape repeated = single;
    repeated[d] = repeats[d];
    whole[d] = checked_multiply(whole[d], repeats[d]);
    if (repeats[d] != 1) x = reshape(expand(reshape(x, single), repeated), whole);
  }
  return {x};
}

template <bool is_to_space>
Terms move_blocks(const Call& call) {
  const Term x = call[0];
  const int64_t side = call.for_each_axis("blocksize", 1, 1, {})[0];
  const Shape& s = x->shape;
  if (x->rank() != 4 || (is_to_space ? s[1] % (side * side) : s[2] % side + s[3] % side) != 0)
    fail(Fault::invalid, "a tensor of shape {} is not made of blocks of {}", spell(s), side);
  const bool has_channels_outside = call.choice("mode", {"DCR", "CRD"}) == 1;
  const int64_t channels = is_to_space ? s[1] / side / side : s[1];
  const Shape spread{s[0], channels, is_to_space ? s[2] : s[2] / side, side, is_to_space ? s[3] : s[3] / side, side};
  const Axes gathered = has_channels_outside ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4};
  if (!is_to_space)
    return {reshape(transpose(reshape(x, spread), gathered),
                    {s[0], checked_multiply(s[1], side * side), spread[2], spread[4]})};
  return {reshape(transpose(reshape(x, permuted(spread, gathered)), inverse(gathered)),
                  {s[0], channels, checked_multiply(s[2], side), checked_multiply(s[3], side)})};
}

Terms split(const Call& call) {
  const int axis = axis_of(call.integer("axis", 0), call[0]->rank());
  const int64_t extent = call[0]->shape[axis], count = std::max<int64_t>(std::ssize(call.outputs()), 1);
  Shape sizes = call.integers("split", 1).value_or(Shape{});
  for (int64_t i = 0, each = ceil_divide(extent, count), wanted = sizes.empty() ? count : 0; i < wanted; ++i)
    sizes.push_back(std::clamp<int64_t>(extent - i * each, 0, each));
  if (std::ranges::min(sizes) < 0 || std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, checked_add) != extent)
    fail(Fault::invalid, "its parts do not add up to {}", extent);
  Terms parts;
  for (int64_t start = 0; const int64_t size : sizes)
    parts.push_back(slice(call[0], axis, std::exchange(start, start + size), 1, size));
  return parts;
}

Terms sliced(const Call& call) {
  Term x = call[0];
  const Shape starts = call.required_integers("starts", 1), ends = call.required_integers("ends", 2),
              steps = call.integers("steps", 4).value_or(Shape(starts.size(), 1));
  const Axes first = all_axes(starts.size()),
             axes = axes_of(call.integers("axes", 3).value_or(Shape(first.begin(), first.end())), x->rank());
  if (ends.size() != starts.size() || steps.size() != starts.size() || axes.size() != starts.size())
    fail(Fault::invalid, "its starts, ends, axes and steps differ in number");
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t extent = x->shape[axes[i]], step = std::clamp(steps[i], -extent - 1, extent + 1);
    if (step == 0) fail(Fault::invalid, "a step is 0");
    if (extent == 0) continue;
    const auto place = [&](int64_t given, int64_t least) {
      return std::clamp(given < 0 ? given + extent : given, least, step > 0 ? extent : extent - 1);
    };
    const int64_t start = place(starts[i], 0), end = place(ends[i], step > 0 ? 0 : -1);
    const int64_t count = ceil_divide(step > 0 ? end - start : start - end, std::abs(step));
    x = slice(x, axes[i], start, step, std::max<int64_t>(count, 0));
  }
  return {x};
}

/// It may count from the end.
int64_t index_in(int64_t index, int64_t extent) {
  if (index < -extent || index >= extent)
    fail(Fault::invalid, "the index {} is outside an extent of {}", index, extent);
  return index < 0 ? index + extent : index;
}

Terms gather(const Call& call) {
  const Term x = call[0];
  const int axis = axis_of(call.integer("axis", 0), x->rank());
  Shape indices = call.required_integers("indices", 1), shape = x->shape;
  for (int64_t& index : indices) index = index_in(index, shape[axis]);
  shape.insert(shape.erase(shape.begin() + axis), call[1]->shape.begin(), call[1]->shape.end());
  const int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  const bool is_even =
      std::ranges::adjacent_find(indices, [&](int64_t a, int64_t b) { return b - a != step; }) == indices.end();
  return {reshape(is_even ? slice(x, axis, indices.empty() ? 0 : indices[0], step, std::ssize(indices))
                          : resample(x, axis, 1, {indices.begin(), indices.end()}),
                  shape)};
}

/// With constant indices it is a gather, from the data and the updates laid end to end.
Terms scatter(const Call& call) {
  const Term x = call[0];
  call.choice("reduction", {"none"});
  const Shape indices = call.required_integers("indices", 1);
  const int64_t depth = call[1]->rank() > 0 ? call[1]->shape.back() : 0;
  if (depth < 1 || depth > x->rank())
    fail(Fault::invalid, "indices of shape {} do not suit {}", spell(call[1]->shape), spell(x->shape));
  const int64_t rows = count_of({x->shape.begin(), x->shape.begin() + depth}),
                width = count_of({x->shape.begin() + depth, x->shape.end()}), updates = std::ssize(indices) / depth;
  call.graph.reserve_literal(rows);
  Numbers sources(rows);
  std::iota(sources.begin(), sources.end(), 0);
  for (int64_t update = 0; update < updates; ++update) {
    int64_t row = 0;
    for (int64_t d = 0; d < depth; ++d) row = row * x->shape[d] + index_in(indices[update * depth + d], x->shape[d]);
    sources[row] = rows + update;
  }
  const Term both = concat({reshape(x, {rows, width}), reshape(call[2], {updates, width})}, 0);
  return {reshape(resample(both, 0, 1, sources), x->shape)};
}

enum PadMode : size_t { with_constant, reflect, edge, wrap };

Term pad_axis(Term x, int axis, int64_t begin, int64_t end, size_t mode, Term filler) {
  const int64_t cut = std::max<int64_t>(-begin, 0), extent = x->shape[axis] - cut - std::max<int64_t>(-end, 0);
  if (extent < 0 || (extent == 0 && mode != with_constant))
    fail(Fault::invalid, "nothing is left of axis {} to pad", axis);
  x = slice(x, axis, cut, 1, extent);
  const auto margin = [&](int64_t first, int64_t count) {
    Shape shape = x->shape;
    shape[axis] = count = std::max<int64_t>(count, 0);
    if (mode == with_constant) return expand(filler, shape);
    if (mode == edge) return slice(x, axis, first < 0 ? 0 : extent - 1, 0, count);
    x.graph->reserve_literal(count);
    const int64_t period = mode == wrap ? extent : std::max<int64_t>(2 * extent - 2, 1);
    Numbers indices;
    for (int64_t i = first; i < first + count; ++i)
      indices.push_back(floor_modulo(i, period) < extent ? floor_modulo(i, period) : floor_modulo(-i, period));
    return resample(x, axis, 1, indices);
  };
  return begin <= 0 && end <= 0 ? x : concat({margin(-begin, begin), x, margin(extent, end)}, axis);
}

Terms pad(const Call& call) {
  Term x = call[0];
  const Shape pads = call.required_integers("pads", 1);
  const std::optional<Shape> named = call.integers("axes", 3);
  const Axes axes = named ? axes_of(*named, x->rank()) : all_axes(x->rank());
  if (pads.size() != 2 * axes.size() ||
      std::ranges::any_of(pads, [](int64_t one) { return one != static_cast<int>(one); }))
    fail(Fault::invalid, "it needs {} pads, each below 2^31", 2 * axes.size());
  const size_t mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Term filler =
      call.has(2) && call[2]->count() > 0 ? reshape(call[2], {}) : x.literal(x->element, {}, {call.number("value", 0)});
  for (size_t i = 0; i < axes.size(); ++i) x = pad_axis(x, axes[i], pads[i], pads[i + axes.size()], mode, filler);
  return {x};
}

constexpr auto operators = std::to_array<Operator>({
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"Shape", shape},
    {"Size", [](const Call& c) -> Terms { return {integers(c, {}, {c[0]->count()})}; }},
    {"Range", range},
    {"Reshape", reshape_to},
    {"Flatten", flatten},
    {"Squeeze", squeeze},
    {"Unsqueeze", unsqueeze},
    {"Transpose", transposed},
    {"Expand", [](const Call& c) -> Terms { return {expand(c[0], c.required_integers("shape", 1))}; }},
    {"Tile", tile},
    {"DepthToSpace", move_blocks<true>},
    {"SpaceToDepth", move_blocks<false>},
    {"Concat", [](const Call& c) -> Terms { return {concat(c.all(), axis_of(c.integer("axis"), c[0]->rank()))}; }},
    {"Split", split},
    {"Slice", sliced},
    {"Gather", gather},
    {"ScatterND", scatter},
    {"Pad", pad},
});

}  // namespace

std::span<const Operator> shape_operators() { return operators; }

}  // namespace cj::graph
