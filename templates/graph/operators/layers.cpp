// ONNX's convolutions, poolings and matrix products, as the library's problems.
#include <fmt/ranges.h>

#include <algorithm>

#include "templates/graph/operators/call.h"
#include "templates/operators.h"

namespace cj::graph {
namespace {

/// The problem checks the keys, and gives the shape.
Term layer_of(const Layer& layer, const Terms& inputs) {
  const Term x = inputs[0];
  Node node{layer, {}, x->element, x->shape};
  for (const Term input : inputs) {
    if (input->element != x->element)
      fail(Fault::invalid, "its inputs are of {} and of {}", name_of(x->element), name_of(input->element));
    node.inputs.push_back(input.id);
  }
  if (x->rank() > rank) fail(Fault::unsupported, "it has {} spatial axes, and the limit is 3", x->rank() - 2);
  const std::unique_ptr<const Problem> problem = parse_problem(fmt::format(
      "{} input={}{}{}{}", layer.name, spell(x->shape), x->rank() == 2 ? "x1" : "", layer.keys, layer.padding));
  node.shape = std::ranges::find(problem->arguments(), "y", &Argument::name)->shape;
  node.shape.resize(x->rank());
  return x.add(std::move(node));
}

struct Window {
  Window(const Call& call, Shape given)
      : kernel(std::move(given)),
        stride(call.for_each_axis("strides", kernel.size(), 1, 1)),
        dilation(call.for_each_axis("dilations", kernel.size(), 1, 1)),
        pads(call.for_each_axis("pads", 2 * kernel.size(), 0, 0)),
        mode(call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    if (mode != 0) std::ranges::fill(pads, 0);
  }

  bool is_same() const { return mode >= 2; }
  int64_t reach(size_t d) const { return checked_multiply(kernel[d] - 1, dilation[d]) + 1; }
  /// An odd one goes to the end for SAME_UPPER, and else to the beginning.
  void share_padding(size_t d, int64_t total) {
    pads[d] = mode == 2 ? total / 2 : total - total / 2;
    pads[d + kernel.size()] = total - pads[d];
  }
  void pad_for(const Shape& input) {
    for (size_t d = 0; is_same() && d < kernel.size(); ++d)
      share_padding(
          d, std::max<int64_t>((ceil_divide(input[d + 2], stride[d]) - 1) * stride[d] + reach(d) - input[d + 2], 0));
  }
  /// ONNX's shape inference rounds toward zero, so a pooling window may overhang a short input by less than a stride.
  void clip_to(const Shape& input) {
    for (size_t d = 0; d < kernel.size(); ++d) {
      const int64_t extent = checked_add(input[d + 2], checked_add(pads[d], pads[d + kernel.size()]));
      if (input[d + 2] == 0 || extent >= reach(d) || reach(d) - extent >= stride[d]) continue;
      kernel[d] = ceil_divide(extent, dilation[d]);
      stride[d] = extent;
    }
  }
  std::string keys() const {
    return fmt::format(" kernel={} stride={} dilation={}", spell(kernel), spell(stride), spell(dilation));
  }
  std::string padding() const {
    std::vector<std::string> both(kernel.size());
    for (size_t d = 0; d < kernel.size(); ++d) both[d] = fmt::format("{}:{}", pads[d], pads[d + kernel.size()]);
    return fmt::format(" pad={}", fmt::join(both, "x"));
  }

  Shape kernel, stride, dilation, pads;
  size_t mode;
};

bool is_zero(Term x) {
  while (x->as<Slice>() || x->as<Reshape>()) x = x.input(0);
  const Literal* const literal = x->as<Literal>();
  return literal && literal->array.bytes().find_first_not_of('\0') == std::string_view::npos;
}

/// Takes zeros that were joined to the spatial axes as the window's own padding.
Term absorb_padding(Term x, Window& window) {
  while (x->as<Concat>() && x->as<Concat>()->axis >= 2) {
    const int axis = x->as<Concat>()->axis;
    const size_t count = x->inputs.size(), inner = is_zero(x.input(0)) ? 1 : 0;
    if (count != inner + (is_zero(x.input(count - 1)) ? 2 : 1)) break;
    const int64_t begin = inner == 0 ? 0 : x.input(0)->shape[axis];
    window.pads[axis - 2] += begin;
    window.pads[axis - 2 + window.kernel.size()] += x->shape[axis] - x.input(inner)->shape[axis] - begin;
    x = x.input(inner);
  }
  return x;
}

/// Returns the key `output_pad`.
std::string fit_transposed(const Call& call, const Shape& input, Window& window) {
  const size_t axes = window.kernel.size();
  Shape extra = call.for_each_axis("output_padding", axes, 0, 0),
        wanted = call.integers("output_shape").value_or(Shape{});
  if (wanted.size() == axes + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && (wanted.size() != axes || count_of(wanted) == 0))
    fail(Fault::invalid, "'output_shape' needs {} positive numbers", axes);
  for (size_t d = 0; d < axes && (window.is_same() || !wanted.empty()); ++d) {
    const int64_t same = checked_multiply(input[d + 2], window.stride[d]);
    const int64_t excess =
        checked_add(same - window.stride[d] + extra[d], window.reach(d)) - (wanted.empty() ? same : wanted[d]);
    window.share_padding(d, std::max<int64_t>(excess, 0));
    extra[d] -= std::min<int64_t>(excess, 0);
  }
  return " output_pad=" + spell(extra);
}

template <bool is_transposed>
Terms convolution(const Call& call) {
  Term x = call.real(0, 3);
  const Term w = call.real(1, 3);
  const int64_t groups = call.for_each_axis("group", 1, 1, 1)[0], inner = checked_multiply(w->shape[1], groups);
  const int64_t filters = is_transposed ? inner : w->shape[0];
  Window window(call, {w->shape.begin() + 2, w->shape.end()});
  if (w->rank() != x->rank() || x->shape[1] != (is_transposed ? w->shape[0] : inner) ||
      call.integers("kernel_shape").value_or(window.kernel) != window.kernel)
    fail(Fault::invalid, "a filter of shape {} in {} groups does not suit an input of shape {}, or 'kernel_shape'",
         spell(w->shape), groups, spell(x->shape));
  const std::string more = is_transposed ? fit_transposed(call, x->shape, window) : "";
  if (!is_transposed) {
    window.pad_for(x->shape);
    x = absorb_padding(x, window);
  }
  Terms inputs{x, w};
  if (call.has(2)) inputs.push_back(reshape(call[2], {filters}));
  return {layer_of({is_transposed ? "conv_transpose" : "conv",
                    fmt::format(" filters={} groups={}{}", filters, groups, window.keys()), window.padding() + more,
                    groups, call.has(2)},
                   inputs)};
}

Terms pool(const Call& call, const char* name, const std::string& keys) {
  const bool has_bytes = call[0]->element == Element::u8 || call[0]->element == Element::i8;
  const Term x = has_bytes && call[0]->rank() >= 3 && name == std::string_view("maxpool") ? call[0] : call.real(0, 3);
  Window window(call, call.for_each_axis("kernel_shape", x->rank() - 2, 1, {}));
  window.pad_for(x->shape);
  const bool rounds_up = call.integer("ceil_mode", 0) != 0 && window.mode == 0;
  if (!rounds_up) window.clip_to(x->shape);
  return {layer_of({name, window.keys() + (rounds_up ? " round=ceil" : "") + keys, window.padding()}, {x})};
}

Terms lrn(const Call& call) {
  const auto number = [&](const char* name, Number fallback) {
    return static_cast<double>(call.number(name, fallback));
  };
  return {layer_of({"lrn", fmt::format(" size={} alpha={} beta={} k={}", call.integer("size"), number("alpha", 1e-4F),
                                       number("beta", 0.75), number("bias", 1))},
                   {call.real(0, 3)})};
}

/// The channels of x times the rows of w, in groups.
Term pointwise(Term x, Term w, int64_t groups) {
  Shape shape = w->shape;
  shape.resize(x->rank(), 1);
  return layer_of({.name = "conv",
                   .keys = fmt::format(" filters={} groups={} kernel=1", shape[0], groups),
                   .groups = groups,
                   .is_matrix_product = true},
                  {x, reshape(w, shape)});
}

/// Each matrix of the batch is a group.
Term batched_product(Term a, Term b, const Shape& result) {
  const int64_t rows = result.end()[-2], depth = a->shape.back(), columns = result.back();
  const int64_t batch = count_of(result) / rows / columns;
  const auto flat = [&](Term x) {
    Shape shape = result;
    std::copy_n(x->shape.end() - 2, 2, shape.end() - 2);
    return reshape(expand(x, shape), {batch, shape.end()[-2], shape.back()});
  };
  const Term y = pointwise(reshape(transpose(flat(a), {1, 0, 2}), {rows, checked_multiply(batch, depth)}),
                           reshape(transpose(flat(b), {0, 2, 1}), {batch * columns, depth}), batch);
  return reshape(transpose(reshape(y, {rows, batch, columns}), {1, 0, 2}), result);
}

/// Of tensors with at least two dimensions.
Term product(Term a, Term b) {
  const int64_t depth = a->shape.back(), columns = b->shape.back();
  if (depth != b->shape.end()[-2])
    fail(Fault::invalid, "matrices of shapes {} and {} cannot be multiplied", spell(a->shape), spell(b->shape));
  Shape result = broadcast_shape({a->shape.begin(), a->shape.end() - 2}, {b->shape.begin(), b->shape.end() - 2});
  result.insert(result.end(), {a->shape.end()[-2], columns});
  if (count_of(result) == 0 || depth == 0) return expand(a.literal(a->element, {}, {0}), result);
  if (b->count() > depth * columns) return batched_product(a, b, result);

  // The rows keep their dimensions, as a batch and spatial axes, so that a layer before or after needs no copy.
  if (a->rank() > rank) a = reshape(a, {a->count() / depth, depth});
  Axes order = all_axes(a->rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  const Term y = pointwise(transpose(a, order), transpose(reshape(b, {depth, columns}), {1, 0}), 1);
  return reshape(transpose(y, inverse(order)), result);
}

Terms matmul(const Call& call) {
  const Term a = call.real(0, 1), b = call.real(1, 1);
  const Term y = product(with_rank(a, 2), b->rank() == 1 ? along(b, 0, 2) : b);
  Shape shape = y->shape;
  if (a->rank() == 1) shape.erase(shape.end() - 2);
  if (b->rank() == 1) shape.pop_back();
  return {reshape(y, shape)};
}

Terms gemm(const Call& call) {
  // The product might overflow an f16 before alpha shrinks it.
  const Number alpha = call.number("alpha", 1), beta = call.number("beta", 1);
  const Element element = call[0]->element == Element::f16 && alpha != 1 ? Element::f32 : call[0]->element;
  const auto matrix = [&](size_t input, const char* name) {
    if (call.real(input)->rank() != 2) fail(Fault::invalid, "input {} is not a matrix", input);
    return cast(call.integer(name, 0) != 0 ? transpose(call[input], {1, 0}) : call[input], element);
  };
  const Term a = matrix(0, "transA"), y = product(a, matrix(1, "transB")) * alpha;
  return {cast(call.has(2) && beta != 0 ? reshape(y + call.real(2) * beta, y->shape) : y, call[0]->element)};
}

constexpr auto operators = std::to_array<Operator>({
    {"Conv", convolution<false>},
    {"ConvTranspose", convolution<true>},
    {"MaxPool", [](const Call& c) { return pool(c, "maxpool", ""); }},
    {"AveragePool",
     [](const Call& c) { return pool(c, "avgpool", c.integer("count_include_pad", 0) != 0 ? " divisor=padded" : ""); }},
    {"LpPool", [](const Call& c) { return pool(c, "lppool", fmt::format(" p={}", c.integer("p", 2))); }},
    {"LRN", lrn},
    {"MatMul", matmul},
    {"Gemm", gemm},
});

}  // namespace

std::span<const Operator> layer_operators() { return operators; }

}  // namespace cj::graph
