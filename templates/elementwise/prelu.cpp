// A leaky rectifier whose slopes are learnt.
#include "templates/elementwise/companion.h"

namespace cj::companions {
namespace {

constexpr std::array<std::string_view, 1> keys{"slopes"};

/// `value`, scaled where x is negative.
Value leaked(Value value, Value x, Value slope) { return select_less(x, like(x, 0), value * slope, value); }

void forward(const Sweep& sweep, const Operands& operands) {
  Tensor x = operands["x"], y = operands["y"], slopes = broadcast_to(operands["slopes"], x.layout.extents);
  join_rows({&x, &y, &slopes});
  sweep.map("prelu", y.layout, [&](Type type, const Lanes& lanes) {
    const Value value = x.load(type, lanes);
    y.update(leaked(value, value, slopes.load(type, lanes)), lanes, operands.accumulate);
  });
}

void backward(const Sweep& sweep, const Operands& operands) {
  Tensor dy = operands["dy"], x = operands["x"], dx = operands["dx"];
  Tensor slopes = broadcast_to(operands["slopes"], x.layout.extents);
  join_rows({&dy, &x, &dx, &slopes});
  const Tensor& dslopes = operands["dslopes"];
  sweep.sum(
      "prelu", dx.layout, distinct_extents(slopes, dslopes.layout.extents),
      [&](Type type, const Lanes& lanes) {
        const Value gradient = dy.load(type, lanes), value = x.load(type, lanes), zero = like(value, 0);
        dx.update(leaked(gradient, value, slopes.load(type, lanes)), lanes, operands.accumulate);
        return select_less(value, zero, gradient * value, zero);
      },
      [&](Value total, const Lanes& lanes) { dslopes.update(total, lanes, operands.accumulate); });
}

}  // namespace

std::unique_ptr<const Problem> prelu(Words words) {
  Signature signature(words, keys, passes);
  const Broadcast slopes(signature, "slopes", {1, signature.input[dim::channel], 1, 1, 1});
  const bool is_forward = signature.pass == 0;
  if (!is_forward) signature.add_tensor("dy", Role::input, signature.input);
  signature.add_tensor("x", Role::input, signature.input);
  signature.add_dense("slopes", Role::input, slopes.extents);
  signature.add_tensor(is_forward ? "y" : "dx", Role::output, signature.input);
  if (!is_forward) signature.add_dense("dslopes", Role::output, slopes.extents);
  return std::make_unique<Companion>(signature, "prelu", slopes.spelling, is_forward ? 2 : 4,
                                     is_forward ? forward : backward);
}

}  // namespace cj::companions
