#include "templates/graph/quantized.h"

#include <algorithm>
#include <cmath>

namespace cj::graph {
namespace {

using Kind = Function::Kind;

/// Those of a literal, whatever its shape has become.
std::optional<Numbers> numbers_of(Term term) {
  while (term->as<Reshape>()) term = term.input(0);
  return term->as<Literal>() ? std::optional(term->as<Literal>()->array.numbers()) : std::nullopt;
}

bool is_usual(Number scale) { return 1e-30 < scale && scale < 1e30; }

/// Of a node that quantizes or dequantizes all of a tensor alike.
std::optional<Quantization> quantization_of(Term node) {
  const ir::Scalar scalar =
      scalar_of((node->is(Kind::dequantize) ? node.input(0) : node)->element).value_or(ir::Scalar::f32);
  const std::optional<double> scale = node.input(1)->number(), zero = node.input(2)->number();
  if (!ir::is_8_bit(scalar) || !scale || !zero || !is_usual(*scale)) return std::nullopt;
  return Quantization{scalar, static_cast<int64_t>(*zero), static_cast<float>(*scale)};
}

/// Integers that stand for a real tensor, with one zero point.
struct Quantized {
  Term integers;
  int64_t zero;
  Numbers scales;  // one, or one for each index along the axis
  int axis;

  std::optional<Quantization> uniform() const {
    const ir::Scalar scalar = scalar_of(integers->element).value_or(ir::Scalar::f32);
    if (scales.size() > 1 || !ir::is_8_bit(scalar)) return std::nullopt;
    return Quantization{scalar, zero, static_cast<float>(scales[0])};
  }
  /// Other integers in their place, as real numbers.
  Term dequantized(Term others) const {
    return dequantize(others, others.literal(Element::f32, {}, scales),
                      others.literal(others->element, {}, {Number(zero)}));
  }
  Number scale(int64_t index) const { return scales[scales.size() > 1 ? index : 0]; }
};

/// The dimension that a reshape makes of another, if it keeps that whole.
std::optional<int> reshaped_axis(const Shape& from, int axis, const Shape& to) {
  const int64_t before = count_of({from.begin(), from.begin() + axis});
  for (int d = 0; d < std::ssize(to); ++d) {
    if (to[d] == from[axis] && count_of({to.begin(), to.begin() + d}) == before) return d;
  }
  return std::nullopt;
}

std::optional<Quantized> read_dequantization(Term node) {
  const std::optional<Numbers> scales = numbers_of(node.input(1)), zeros = numbers_of(node.input(2));
  if (!scales || !zeros || !std::ranges::all_of(*scales, is_usual) || node.input(0)->shape != node->shape ||
      std::ranges::count(*zeros, zeros->front()) < std::ssize(*zeros))
    return std::nullopt;
  const Shape& shape = node.input(1)->shape;
  return Quantized{node.input(0), static_cast<int64_t>(zeros->front()), *scales,
                   static_cast<int>(std::ranges::max_element(shape) - shape.begin())};
}

/// It looks through views, and makes them of the integers.
std::optional<Quantized> as_quantized(Term term, int depth = 0) {
  constexpr int deepest = 16;
  if (term->is(Kind::dequantize)) return read_dequantization(term);
  if ((!term->as<Transpose>() && !term->as<Reshape>() && !term->as<Slice>()) || depth == deepest) return std::nullopt;
  std::optional<Quantized> inner = as_quantized(term.input(0), depth + 1);
  if (!inner) return std::nullopt;
  if (inner->scales.size() > 1) {
    const Transpose* const turn = term->as<Transpose>();
    const std::optional<int> axis = turn ? inverse(turn->order)[inner->axis]
                                    : term->as<Reshape>()
                                        ? reshaped_axis(term.input(0)->shape, inner->axis, term->shape)
                                        : std::nullopt;
    if (!axis) return std::nullopt;
    inner->axis = *axis;
  }
  inner->integers = term.add({term->op, {inner->integers.id}, inner->integers->element, term->shape});
  return inner;
}

std::optional<Quantized> as_uniform(Term term) {
  const std::optional<Quantized> quantized = as_quantized(term);
  return quantized && quantized->uniform() ? quantized : std::nullopt;
}

bool is_integer_convolution(Term term) { return term->as<Layer>() && term->as<Layer>()->has_scale(); }

/// How much a bias may add before a sum can wrap around, which in real numbers it would not.
Number headroom(Term convolution) {
  const int64_t terms = convolution.input(1)->count() / std::max<int64_t>(convolution->shape[1], 1);
  return INT32_MAX - Number(terms) * 255 * 128;
}

/// The convolution with this bias, if that counts in the steps of its sums, and fits them.
std::optional<Term> with_bias(Term convolution, Term bias) {
  const int64_t filters = convolution->shape[1];
  const std::optional<Quantized> given = as_quantized(bias);
  if (convolution->as<Layer>()->has_bias || !given || given->integers->element != Element::i32 || given->zero != 0 ||
      bias->shape[1] != filters || bias->count() != filters)
    return std::nullopt;
  const std::optional<Numbers> steps = numbers_of(given->integers);
  if (!steps || std::ranges::any_of(*steps, [&](Number one) { return std::abs(one) > headroom(convolution); }))
    return std::nullopt;
  const Array& scales = convolution.input(2)->as<Literal>()->array;
  for (int64_t i = 0; i < filters; ++i) {
    if (std::abs(given->scale(i) - scales[i]) > 1e-6 * scales[i]) return std::nullopt;
  }
  Node node = *convolution;
  std::get<Layer>(node.op).has_bias = true;
  node.inputs.insert(node.inputs.begin() + 2, reshape(given->integers, {filters}).id);
  return convolution.add(node);
}

std::optional<Term> integer_convolution(Term node) {
  const std::optional<Quantized> x = as_uniform(node.input(0)), w = as_quantized(node.input(1));
  Layer layer = *node->as<Layer>();
  if (!x || !w || w->integers->element != Element::i8 || w->zero != 0) return std::nullopt;
  // The groups of a transposed filter share their scales.
  const int filter_axis = layer.name == "conv" ? 0 : 1;
  if (w->scales.size() > 1 && w->axis != filter_axis) return std::nullopt;
  Numbers scales(node->shape[1]);
  for (int64_t i = 0; Number & scale : scales)
    scale = static_cast<float>(x->scales[0] * w->scale(i++ % w->integers->shape[filter_axis]));
  if (!std::ranges::all_of(scales, is_usual) || headroom(node) < 0) return std::nullopt;

  const bool has_bias = std::exchange(layer.has_bias, false);
  layer.input = {x->uniform().value_or(Quantization{}).scalar, x->zero};
  const Term y = node.add({layer,
                           {x->integers.id, w->integers.id, node.literal(Element::f32, {node->shape[1]}, scales).id},
                           Element::f32,
                           node->shape});
  if (!has_bias) return y;
  Shape shape(node->rank(), 1);
  shape[1] = node->shape[1];
  const Term bias = reshape(node.input(2), shape);
  const std::optional<Term> biased = with_bias(y, bias);
  return biased ? *biased : y + bias;
}

/// The same node on the integers of its first input.
Term on_integers(Term node, const Quantized& x) {
  Node copy = *node;
  copy.inputs[0] = x.integers.id;
  copy.element = x.integers->element;
  if (Layer* const layer = std::get_if<Layer>(&copy.op))
    layer->input = {scalar_of(copy.element).value_or(ir::Scalar::u8), layer->name == "avgpool" ? x.zero : 0};
  return node.add(copy);
}

bool is_layer(Term term, std::string_view name) { return term->as<Layer>() && term->as<Layer>()->name == name; }

/// What `quantizer` gives for x, with nothing done in real numbers where that changes nothing.
Term quantized(Term x, Term quantizer, const Shared& shared, int depth = 0) {
  constexpr int deepest = 4;
  const std::optional<Quantization> wanted = quantization_of(quantizer);
  const bool is_average = is_layer(x, "avgpool") && !shared.contains(x.id);
  if (const std::optional<Quantized> source = as_uniform(is_average ? x.input(0) : x);
      source && source->uniform() == wanted)
    return is_average ? on_integers(x, *source) : source->integers;
  if (!x->as<Concat>() || shared.contains(x.id) || depth == deepest)
    return quantize(x, quantizer.input(1), quantizer.input(2));
  Terms parts;
  for (const Id part : x->inputs) parts.push_back(quantized({x.graph, part}, quantizer, shared, depth + 1));
  return concat(parts, x->as<Concat>()->axis);
}

bool quantizes_alike(Term node) {
  return node->as<Map>() && node->as<Map>()->function.quantizes() && quantization_of(node);
}

}  // namespace

std::optional<Term> compute_on_integers(Term node, const Shared& shared) {
  if (quantizes_alike(node)) return quantized(node.input(0), node, shared);
  if (node->element != Element::f32) return std::nullopt;
  if (node->as<Layer>() && node->as<Layer>()->is_convolution()) return integer_convolution(node);
  if (node->is(Kind::add) && is_integer_convolution(node.input(0)) && !shared.contains(node->inputs[0]) &&
      node.input(0)->shape == node->shape)
    return with_bias(node.input(0), node.input(1));

  const bool picks = is_layer(node, "maxpool") || (node->as<Resample>() && node->inputs.size() == 2);
  const Reduce* const reduction = node->as<Reduce>();
  const bool is_sum = reduction && reduction->kind == Reduce::Kind::sum;
  const std::optional<Quantized> x = picks || is_sum ? as_uniform(node.input(0)) : std::nullopt;
  if (!x) return std::nullopt;
  if (picks) return x->dequantized(on_integers(node, *x));
  // A sum of whole steps is the same in any order.
  const Term steps = Quantized{x->integers, x->zero, {1}, 0}.dequantized(x->integers);
  return node.add({Reduce{reduction->kind, reduction->scale * static_cast<double>(x->scales[0])},
                   {steps.id},
                   node->element,
                   node->shape});
}

std::optional<Term> fuse_quantization(Term node, const Shared& shared) {
  const std::optional<Quantization> output = quantizes_alike(node) ? quantization_of(node) : std::nullopt;
  if (!output || !is_integer_convolution(node.input(0)) || shared.contains(node->inputs[0])) return std::nullopt;
  Node fused = *node.input(0);
  Layer& layer = std::get<Layer>(fused.op);
  if (layer.has_residual) {
    const std::optional<Quantized> residual = as_uniform({node.graph, fused.inputs.back()});
    if (!residual || residual->integers->element != node->element) return std::nullopt;
    layer.residual = residual->uniform().value_or(Quantization{});
    fused.inputs.back() = residual->integers.id;
  }
  layer.output = *output;
  fused.element = node->element;
  return node.add(fused);
}

}  // namespace cj::graph
