// ONNX's reductions, and the normalisations that are made of them.
#include <algorithm>
#include <cmath>

#include "templates/graph/operators/call.h"

namespace cj::graph {
namespace {

using Kind = Function::Kind;

Term wide(Term x) { return is_real(x->element) ? cast(x, widened(x->element)) : x; }
Axes axes_from(int first, int rank) {
  Axes axes = all_axes(rank);
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

Term sum(Term x, const Axes& axes) { return reduce({}, x, axes); }
Term mean(Term x, const Axes& axes) {
  if (!is_real(x->element)) return sum(x, axes) / x.like(count_of(permuted(x->shape, axes)));
  return reduce({Reduce::Kind::sum, 1 / static_cast<double>(count_of(permuted(x->shape, axes)))}, x, axes);
}
Term maximum(Term x, const Axes& axes) { return reduce({Reduce::Kind::max}, x, axes); }
Term minimum(Term x, const Axes& axes) {
  if (is_real(x->element)) return maximum(x * -1, axes) * -1;
  return cast(minimum(cast(x, Element::f64), axes), x->element);
}
Term sum_of_squares(Term x, const Axes& axes) { return sum(wide(x) * wide(x), axes); }
Term l1_norm(Term x, const Axes& axes) { return sum(map(Kind::abs, {x}), axes); }
Term l2_norm(Term x, const Axes& axes) { return map(Kind::sqrt, {sum_of_squares(x, axes)}); }

/// Exporters take the number of elements in a shape this way.
Term product(Term x, const Axes& axes) {
  if (!x->as<Literal>() || x->rank() != 1 || axes.size() != 1)
    fail(Fault::unsupported, "it is supported only for a constant vector");
  Number total = 1;
  for (const Number factor : x->as<Literal>()->array.numbers()) total *= factor;
  return x.literal(x->element, {1}, {total});
}

/// Of a constant, as in the encodings of positions.
Terms running_sum(const Call& call) {
  const Term x = call[0];
  const Shape axis = call.required_integers("axis", 1);
  if (axis.size() != 1) fail(Fault::invalid, "it needs one axis");
  const int d = axis_of(axis[0], x->rank());
  const int64_t step = count_of({x->shape.begin() + d + 1, x->shape.end()}), extent = x->shape[d];
  const bool is_reversed = call.integer("reverse", 0) != 0, is_exclusive = call.integer("exclusive", 0) != 0;
  Numbers terms = call.numbers(0);
  if (is_reversed) std::ranges::reverse(terms);
  Numbers sums = is_exclusive ? Numbers(terms.size()) : terms;
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    if (i / step % extent > 0) sums[i] = sums[i - step] + terms[is_exclusive ? i - step : i];
  }
  if (is_reversed) std::ranges::reverse(sums);
  return {x.literal(x->element, x->shape, sums)};
}

Term without(Term x, const Axes& axes) {
  Axes kept = all_axes(x->rank());
  std::erase_if(kept, [&](int d) { return std::ranges::count(axes, d) > 0; });
  return reshape(x, permuted(x->shape, kept));
}

template <Term (*reduction)(Term, const Axes&)>
Terms reduced(const Call& call) {
  const Term x = call[0];
  Axes axes = axes_of(call.integers("axes", 1).value_or(Shape{}), x->rank());
  if (axes.empty() && call.integer("noop_with_empty_axes", 0) == 0) axes = all_axes(x->rank());
  const Term result = cast(reduction(x, axes), x->element);
  return {call.integer("keepdims", 1) != 0 ? result : without(result, axes)};
}

template <Term (*reduction)(Term, const Axes&)>
Terms global_pool(const Call& call) {
  const Term x = call.real(0, 2);
  return {cast(reduction(x, axes_from(2, x->rank())), x->element)};
}

Terms global_lp_pool(const Call& call) {
  const Term x = wide(call.real(0, 2)), p = x.like(call.integer("p", 2));
  const Term total = sum(map(Kind::power, {map(Kind::abs, {x}), p}), axes_from(2, x->rank()));
  return {cast(map(Kind::power, {total, x.like(1) / p}), call[0]->element)};
}

/// The greatest position that holds the extreme, counted from the end unless the last is wanted. A NaN is an extreme.
template <Term (*extreme)(Term, const Axes&)>
Terms position(const Call& call) {
  const Term x = call[0];
  const int axis = axis_of(call.integer("axis", 0), x->rank());
  const int64_t extent = x->shape[axis];
  if (extent == 0) fail(Fault::invalid, "its axis is empty");
  const Number sign = call.integer("select_last_index", 0) != 0 ? 1 : -1;
  call.graph.reserve_literal(extent);
  Numbers numbers(extent);
  for (int64_t i = 0; i < extent; ++i) numbers[i] = sign * i;
  const Term positions =
      along(x.literal(extent > 1 << 24 ? Element::f64 : Element::f32, {extent}, numbers), axis, x->rank());
  const Term is_passed_over = less(equal(x, extreme(x, {axis})), equal(x, x));
  const Term best = maximum(where(is_passed_over, positions.like(-INFINITY), positions), {axis});
  const Term result = cast(best * sign, Element::i64);
  return {call.integer("keepdims", 1) != 0 ? result : without(result, {axis})};
}

template <bool is_logarithm>
Terms softmax(const Call& call) {
  const Term x = wide(call.real(0, 1));
  const int axis = axis_of(call.integer("axis", call.opset < 13 ? 1 : -1), x->rank());
  const Axes axes = call.opset < 13 ? axes_from(axis, x->rank()) : Axes{axis};
  const Term shifted = x - maximum(x, axes), powers = map(Kind::exp, {shifted}), total = sum(powers, axes);
  return {cast(is_logarithm ? shifted - map(Kind::log, {total}) : powers * (x.like(1) / total), call[0]->element)};
}

Term inverse_deviation(const Call& call, Term variance) {
  return variance.like(1) / map(Kind::sqrt, {variance + call.number("epsilon", 1e-5F)});
}

/// One number for each channel of x.
Term for_channels(const Call& call, size_t input, Term x) {
  if (call[input]->count() != x->shape[1])
    fail(Fault::invalid, "input {} has the shape {}, but there are {} channels", input, spell(call[input]->shape),
         x->shape[1]);
  return along(wide(call.real(input)), 1, x->rank());
}

/// Exporters standardise weights with a batch norm in training mode.
Terms norm_of_batch(const Call& call) {
  const Term x = wide(call[0]);
  Axes axes = all_axes(x->rank());
  axes.erase(axes.begin() + 1);
  const Term average = mean(x, axes), centred = x - average, variance = mean(centred * centred, axes);
  const Term y = centred * (inverse_deviation(call, variance) * for_channels(call, 1, x)) + for_channels(call, 2, x);
  const Number momentum = call.number("momentum", 0.9F);
  const auto running = [&](size_t input, Term latest) {
    return reshape(cast(for_channels(call, input, x) * momentum + latest * (1 - momentum), call[input]->element),
                   call[input]->shape);
  };
  return {cast(y, call[0]->element), running(3, average), running(4, variance)};
}

Terms batch_norm(const Call& call) {
  if (call.integer("spatial", 1) != 1) fail(Fault::unsupported, "only one mean for each channel is supported");
  const Term x = call.real(0, 2);
  // Before opset 14, only its further outputs say that it is in training.
  if (call.integer("training_mode", 0) != 0 || std::ranges::count(call.outputs(), "") + 1 < std::ssize(call.outputs()))
    return norm_of_batch(call);
  const auto exact = [&](size_t input) { return cast(for_channels(call, input, x), Element::f64); };
  const Term scale = exact(1) * inverse_deviation(call, exact(4)), shift = exact(2) - exact(3) * scale;
  return {x * cast(scale, widened(x->element)) + cast(shift, widened(x->element))};
}

/// Sums go over each channel first, since channels may lie side by side. The variance takes a second pass, so that a
/// large mean costs no accuracy. There is a scale and a shift for each channel, or for each group.
Term group_norm(const Call& call, Term given, int64_t groups) {
  const Term x = wide(given);
  const int64_t batch = x->shape[0], channels = x->shape[1];
  if (groups < 1 || channels % groups != 0)
    fail(Fault::invalid, "{} groups do not divide {} channels", groups, channels);
  Shape each_channel(x->rank(), 1);
  std::copy_n(x->shape.begin(), 2, each_channel.begin());
  const Shape grouped{batch, groups, channels / groups};
  const auto spread = [&](Term of_groups) { return reshape(expand(of_groups, grouped), each_channel); };
  const auto group_mean = [&](Term terms) { return mean(reshape(mean(terms, axes_from(2, x->rank())), grouped), {2}); };
  const auto parameter = [&](size_t input) {
    return call[input]->count() == groups ? spread(along(wide(call.real(input)), 1, 3)) : for_channels(call, input, x);
  };
  const Term centred = x - spread(group_mean(x));
  const Term scale = spread(inverse_deviation(call, group_mean(centred * centred))) * parameter(1);
  return cast(centred * scale + parameter(2), given->element);
}

// PyTorch exports a group norm as an instance norm between two reshapes, which would need channels first.
Terms instance_norm(const Call& call) {
  const Term x = call.real(0, 2);
  const int64_t groups = x->shape[1];
  for_channels(call, 1, x);
  for_channels(call, 2, x);
  const Term before = x->as<Reshape>() ? x.input(0) : x;
  const bool has_groups =
      before->rank() >= 2 && before->shape[0] == x->shape[0] && groups > 0 && before->shape[1] % groups == 0;
  return {reshape(group_norm(call, has_groups ? before : x, groups), x->shape)};
}

Terms layer_norm(const Call& call) {
  const Term x = wide(call.real(0, 1));
  const Axes axes = axes_from(axis_of(call.integer("axis", -1), x->rank()), x->rank());
  const Term average = mean(x, axes), centred = x - average,
             scale = inverse_deviation(call, mean(centred * centred, axes));
  const Term scaled = centred * scale * call.real(1);
  const Element stash = element_numbered(call.integer("stash_type", 1));
  return {cast(call.has(2) ? scaled + call.real(2) : scaled, call[0]->element), cast(average, stash),
          cast(scale, stash)};
}

constexpr auto operators = std::to_array<Operator>({
    {"ReduceSum", reduced<sum>},
    {"ReduceMean", reduced<mean>},
    {"ReduceMax", reduced<maximum>},
    {"ReduceMin", reduced<minimum>},
    {"ReduceL1", reduced<l1_norm>},
    {"ReduceL2", reduced<l2_norm>},
    {"ReduceSumSquare", reduced<sum_of_squares>},
    {"ReduceProd", reduced<product>},
    {"CumSum", running_sum},
    {"ArgMax", position<maximum>},
    {"ArgMin", position<minimum>},
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<maximum>},
    {"GlobalLpPool", global_lp_pool},
    {"Softmax", softmax<false>},
    {"LogSoftmax", softmax<true>},
    {"BatchNormalization", batch_norm},
    {"InstanceNormalization", instance_norm},
    {"GroupNormalization",
     [](const Call& c) -> Terms { return {group_norm(c, c.real(0, 2), c.integer("num_groups"))}; }},
    {"LayerNormalization", layer_norm},
});

}  // namespace

std::span<const Operator> reduction_operators() { return operators; }

}  // namespace cj::graph
