// The operators of quantized models, from ONNX and from ONNX Runtime's own domain. Each is written as the real operator
// between nodes that dequantize and quantize, so that both forms of a model come to the same graph.
#include <algorithm>

#include "templates/graph/operators/call.h"

namespace cj::graph {
namespace {

/// An input that is a scale, and the zero point after it.
struct Parameters {
  /// They are laid along an axis of `tensor` if there are several. `type` is that of a zero point that is left out.
  Parameters(const Call& call, size_t first, Term tensor, int64_t axis, Element type)
      : scale(call[first]), zero(call.has(first + 1) ? call[first + 1] : tensor.literal(type, {}, {0})) {
    if (scale->element != Element::f32)
      fail(Fault::unsupported, "a scale of {} is not supported", name_of(scale->element));
    if (call.integer("block_size", 0) != 0) fail(Fault::unsupported, "quantization in blocks is not supported");
    for (Term* const given : {&scale, &zero}) {
      if ((*given)->count() == 1) {
        *given = reshape(*given, {});
        continue;
      }
      const int d = axis_of(axis, tensor->rank());
      if ((*given)->shape != Shape{tensor->shape[d]})
        fail(Fault::invalid, "a scale or a zero point of shape {} does not suit axis {} of {}", spell((*given)->shape),
             d, spell(tensor->shape));
      *given = along(*given, d, tensor->rank());
    }
  }

  Term scale, zero;
};

bool is_8_bit(Element element) { return element == Element::u8 || element == Element::i8; }

/// The input, whose parameters follow it.
Term dequantized(const Call& call, size_t input, int64_t axis = 1) {
  const Term q = call[input];
  if (!is_8_bit(q->element) && q->element != Element::i32)
    fail(Fault::unsupported, "quantized tensors of {} are not supported", name_of(q->element));
  const auto [scale, zero] = Parameters(call, input + 1, q, axis, q->element);
  if (zero->element != q->element)
    fail(Fault::invalid, "a tensor of {} has a zero point of {}", name_of(q->element), name_of(zero->element));
  return dequantize(q, scale, zero);
}

Terms quantized(const Call& call, Term y, size_t parameters, Element type, int64_t axis = 1) {
  const auto [scale, zero] = Parameters(call, parameters, y, axis, type);
  if (y->element != Element::f32 || !is_8_bit(zero->element))
    fail(Fault::unsupported, "quantizing {} to {} is not supported", name_of(y->element), name_of(zero->element));
  return {quantize(y, scale, zero)};
}

Term apply(const char* name, const Call& call, std::vector<std::optional<Term>> inputs) {
  return definition_named(name)(call.with(std::move(inputs))).front();
}

Terms quantize_linear(const Call& call) {
  const int64_t type = call.integer("output_dtype", 0);
  return quantized(call, call[0], 1, type == 0 ? Element::u8 : element_numbered(type), call.integer("axis", 1));
}

Terms dequantize_linear(const Call& call) {
  const int64_t type = call.integer("output_dtype", 0);
  return {cast(dequantized(call, 0, call.integer("axis", 1)), type == 0 ? Element::f32 : element_numbered(type))};
}

/// It counts in the steps of the sums, of which `scale` has one or one for each filter.
std::optional<Term> bias_of(const Call& call, size_t input, Term scale) {
  if (!call.has(input)) return std::nullopt;
  if (call[input]->element != Element::i32)
    fail(Fault::invalid, "its bias is of {}, and not of i32", name_of(call[input]->element));
  return dequantize(call[input], reshape(scale, {scale->count()}), scale.literal(Element::i32, {}, {0}));
}

Terms convolution(const Call& call) {
  const Term x = dequantized(call, 0), w = dequantized(call, 3, 0);
  return quantized(call, apply("Conv", call, {x, w, bias_of(call, 8, call[1] * call[4])}), 6, Element::u8);
}

Terms matmul(const Call& call) {
  const Term a = dequantized(call, 0, -2);
  return quantized(call, apply("MatMul", call, {a, dequantized(call, 3, -1)}), 6, Element::u8, -2);
}

Terms gemm(const Call& call) {
  const Term a = dequantized(call, 0), b = dequantized(call, 3, call.integer("transB", 0) != 0 ? 0 : 1);
  const Term y = apply("Gemm", call, {a, b, bias_of(call, 6, call[1] * call[4] * call.number("alpha", 1))});
  return call.has(7) ? quantized(call, y, 7, Element::u8) : Terms{y};
}

Terms unary(const char* name, const Call& call) {
  return quantized(call, apply(name, call, {dequantized(call, 0)}), 3, call[0]->element);
}

Terms binary(const char* name, const Call& call) {
  const Term a = dequantized(call, 0);
  return quantized(call, apply(name, call, {a, dequantized(call, 3)}), 6, call[0]->element);
}

Terms pool(const char* name, const Call& call) {
  const Term x = dequantized(call, 0);
  Axes order = all_axes(x->rank());
  if (call.integer("channels_last", 0) != 0 && x->rank() > 2)
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return quantized(call, transpose(apply(name, call, {transpose(x, order)}), inverse(order)), 3, call[0]->element);
}

Terms concatenation(const Call& call) {
  std::vector<std::optional<Term>> parts;
  for (size_t input = 2; input < call.size(); input += 3) parts.emplace_back(dequantized(call, input));
  return quantized(call, apply("Concat", call, parts), 0, call[2]->element);
}

constexpr auto operators = std::to_array<Operator>({
    {"QuantizeLinear", quantize_linear},
    {"DequantizeLinear", dequantize_linear},
    {"QLinearConv", convolution},
    {"QLinearMatMul", matmul},

    {"com.microsoft::QuantizeLinear", quantize_linear},
    {"com.microsoft::DequantizeLinear", dequantize_linear},
    {"com.microsoft::QGemm", gemm},
    {"com.microsoft::QLinearAdd", [](const Call& c) { return binary("Add", c); }},
    {"com.microsoft::QLinearMul", [](const Call& c) { return binary("Mul", c); }},
    {"com.microsoft::QLinearSigmoid", [](const Call& c) { return unary("Sigmoid", c); }},
    {"com.microsoft::QLinearLeakyRelu", [](const Call& c) { return unary("LeakyRelu", c); }},
    {"com.microsoft::QLinearSoftmax", [](const Call& c) { return unary("Softmax", c); }},
    {"com.microsoft::QLinearAveragePool", [](const Call& c) { return pool("AveragePool", c); }},
    {"com.microsoft::QLinearGlobalAveragePool", [](const Call& c) { return pool("GlobalAveragePool", c); }},
    {"com.microsoft::QLinearConcat", concatenation},
});

}  // namespace

std::span<const Operator> quantized_operators() { return operators; }

}  // namespace cj::graph
