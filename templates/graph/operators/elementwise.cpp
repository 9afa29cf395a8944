// ONNX's operators on single elements.
#include <cmath>
#include <numbers>

#include "templates/graph/operators/call.h"

namespace cj::graph {
namespace {

using Kind = Function::Kind;
using Act = Activation::Kind;

Term apply(Kind kind, Term x) { return map(kind, {x}); }
Term clamp(Term x, Number least, Number most) {
  return map(Kind::min, {map(Kind::max, {x, x.like(least)}), x.like(most)});
}
Term negation(Term truth) { return equal(truth, truth.like(0)); }

/// The inputs from `first` on, which have one type.
Terms operands(const Call& call, size_t first, size_t count) {
  Terms terms;
  for (size_t i = first; i < first + count; ++i) {
    if (terms.emplace_back(call[i])->element != terms[0]->element)
      fail(Fault::invalid, "its inputs are of {} and of {}", name_of(terms[0]->element), name_of(call[i]->element));
  }
  return terms;
}

template <Kind kind>
Terms unary(const Call& call) {
  return {apply(kind, kind == Kind::abs ? call[0] : call.real(0))};
}
template <Kind kind>
Terms binary(const Call& call) {
  return {map(kind, operands(call, 0, 2))};
}
template <Kind kind>
Terms chained(const Call& call) {
  const Terms terms = operands(call, 0, std::max<size_t>(call.size(), 1));
  Term result = terms[0];
  for (const Term term : std::span(terms).subspan(1)) result = map(kind, {result, term});
  return {result};
}
template <Act kind>
Terms activation(const Call& call) {
  return {activate(call.real(0), {kind})};
}
template <bool is_swapped, bool admits_equal>
Terms comparison(const Call& call) {
  const Terms both = operands(call, 0, 2);
  const Term below = less(both[is_swapped ? 1 : 0], both[is_swapped ? 0 : 1]);
  return {admits_equal ? map(Kind::max, {below, equal(both[0], both[1])}) : below};
}

Terms clip(const Call& call) {
  Term x = call[0];
  const auto bound = [&](const char* name, size_t input) -> std::optional<Term> {
    if (call.has(input)) return call[input];
    return call.find(name) ? std::optional(x.like(call.number(name))) : std::nullopt;
  };
  const std::optional<Term> least = bound("min", 1), most = bound("max", 2);
  if (is_real(x->element) && least && most && (*least)->number() == 0 && (*most)->number() == 6)
    return {activate(x, {Act::relu6})};
  if (least) x = map(Kind::max, {x, *least});
  return {most ? map(Kind::min, {x, *most}) : x};
}

/// For x <= 0, without cancellation near 0.
Term exp_minus_one(Term x) {
  const Term tangent = activate(x * 0.5, {Act::tanh});
  return tangent * -2 / (tangent + -1);
}

Term elu(Term x, Number alpha) { return where(less(x.like(0), x), x, exp_minus_one(x) * alpha); }

// The quotient makes up for the rounding of 1 + small.
Term softplus(Term x) {
  const Term small = apply(Kind::exp, apply(Kind::abs, x) * -1), sum = small + 1;
  const Term logarithm = where(equal(sum, x.like(1)), small, apply(Kind::log, sum) * (small / (sum + -1)));
  return activate(x, {Act::relu}) + logarithm;
}

Terms gelu(const Call& call) {
  const Term x = call.real(0);
  if (call.choice("approximate", {"none", "tanh"}) == 0) return {activate(x, {Act::gelu})};
  const Term inner = (x * x * 0.044715L + 1) * x * (2 * std::sqrt(2 / std::numbers::pi_v<Number>));
  return {x * activate(inner, {Act::sigmoid})};
}

Terms modulo(const Call& call) {
  const Terms both = operands(call, 0, 2);
  if (is_real(both[0]->element)) fail(Fault::unsupported, "it is supported only for integers");
  const Term rest = both[0] - both[0] / both[1] * both[1], zero = rest.like(0);
  if (call.integer("fmod", 0) != 0) return {rest};
  const Term is_opposite = where(less(both[1], zero), less(zero, rest), less(rest, zero));
  return {where(is_opposite, rest + both[1], rest)};
}

Terms dropout(const Call& call) {
  if (call.has(2) && call.numbers(2) != Numbers{0}) fail(Fault::unsupported, "training is not supported");
  return {call[0], expand(call[0].literal(call.opset < 10 ? call[0]->element : Element::boolean, {}, {1}),
                          call.outputs().size() > 1 ? call[0]->shape : Shape{})};
}

constexpr auto operators = std::to_array<Operator>({
    {"Identity", [](const Call& c) -> Terms { return {c[0]}; }},
    {"Dropout", dropout},
    {"Cast", [](const Call& c) -> Terms { return {cast(c[0], element_numbered(c.integer("to")))}; }},
    {"CastLike", [](const Call& c) -> Terms { return {cast(c[0], c[1]->element)}; }},

    {"Add", binary<Kind::add>},
    {"Sub", binary<Kind::subtract>},
    {"Mul", binary<Kind::multiply>},
    {"Div", binary<Kind::divide>},
    {"Mod", modulo},
    {"Pow", [](const Call& c) -> Terms { return {map(Kind::power, {c[0], c[1]})}; }},
    {"Min", chained<Kind::min>},
    {"Max", chained<Kind::max>},
    {"Sum", chained<Kind::add>},
    {"Mean", [](const Call& c) -> Terms { return {chained<Kind::add>(c)[0] / c.real(0).like(c.size())}; }},

    {"Abs", unary<Kind::abs>},
    {"Sqrt", unary<Kind::sqrt>},
    {"Exp", unary<Kind::exp>},
    {"Log", unary<Kind::log>},
    {"Erf", unary<Kind::erf>},
    {"Sin", unary<Kind::sin>},
    {"Cos", unary<Kind::cos>},
    {"Floor", unary<Kind::floor>},
    {"Round", unary<Kind::round>},
    {"Ceil", [](const Call& c) -> Terms { return {apply(Kind::floor, c.real(0) * -1) * -1}; }},
    {"Neg", [](const Call& c) -> Terms { return {c[0] * -1}; }},
    {"Reciprocal",
     [](const Call& c) -> Terms { return {map({Kind::divide}, {c.real(0).like(1), c[0]}, c[0]->element)}; }},

    {"Relu", activation<Act::relu>},
    {"Sigmoid", activation<Act::sigmoid>},
    {"Tanh", activation<Act::tanh>},
    {"HardSwish", activation<Act::hardswish>},
    {"Gelu", gelu},
    {"Clip", clip},
    {"LeakyRelu",
     [](const Call& c) -> Terms {
       return {activate(c.real(0), {Act::leaky_relu, static_cast<double>(c.number("alpha", 0.01F))})};
     }},
    {"PRelu", [](const Call& c) -> Terms { return {where(less(c.real(0), c[0].like(0)), c[0] * c[1], c[0])}; }},
    {"Elu", [](const Call& c) -> Terms { return {elu(c.real(0), c.number("alpha", 1))}; }},
    {"Selu",
     [](const Call& c) -> Terms {
       return {elu(c.real(0), c.number("alpha", 1.67326319F)) * c.number("gamma", 1.05070102F)};
     }},
    {"HardSigmoid",
     [](const Call& c) -> Terms {
       return {clamp(c.real(0) * c.number("alpha", 0.2F) + c.number("beta", 0.5F), 0, 1)};
     }},
    {"Swish",
     [](const Call& c) -> Terms { return {c.real(0) * activate(c[0] * c.number("alpha", 1), {Act::sigmoid})}; }},
    {"Softplus", [](const Call& c) -> Terms { return {softplus(c.real(0))}; }},
    {"Mish", [](const Call& c) -> Terms { return {c.real(0) * activate(softplus(c[0]), {Act::tanh})}; }},

    {"Equal", [](const Call& c) -> Terms { return {map({Kind::equal}, operands(c, 0, 2), Element::boolean)}; }},
    {"Less", comparison<false, false>},
    {"Greater", comparison<true, false>},
    {"LessOrEqual", comparison<false, true>},
    {"GreaterOrEqual", comparison<true, true>},
    {"Not", [](const Call& c) -> Terms { return {negation(c[0])}; }},
    {"And", binary<Kind::min>},
    {"Or", binary<Kind::max>},
    {"Xor", [](const Call& c) -> Terms { return {negation(equal(c[0], c[1]))}; }},
    {"Where", [](const Call& c) -> Terms { return {where(c[0], operands(c, 1, 2)[0], c[2])}; }},
});

}  // namespace

std::span<const Operator> elementwise_operators() { return operators; }

}  // namespace cj::graph
