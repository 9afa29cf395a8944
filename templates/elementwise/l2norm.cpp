// Division by the Euclidean norm over some dimensions.
#include <fmt/ranges.h>

#include "templates/elementwise/companion.h"

namespace cj::companions {
namespace {

constexpr std::array<std::string_view, 2> keys{"axes", "eps"};

void write(const Extents& kept, double eps, const Sweep& sweep, const Operands& operands) {
  const std::optional<Tensor> gradient = operands.find("dy");
  Tensor x = operands["x"], dy = gradient.value_or(x), result = operands[gradient ? "dx" : "y"];
  if (x.layout.span() == 0) return;
  Tensor norms = broadcast_to(sweep.buffer("norms", result.layout, kept), x.layout.extents);
  join_rows({&x, &dy, &result, &norms});
  const Extents totals = distinct_extents(norms, kept);
  const auto square = [&](Type type, const Lanes& lanes) {
    const Value value = x.load(type, lanes);
    return value * value;
  };
  sweep.sum("norms", x.layout, totals, square, [&](Value total, const Lanes& lanes) {
    norms.store(sweep.builder.compute(ir::Op::square_root, total), lanes);
  });

  Tensor projections;  // of dy on x, in units of x; none where eps stands for the norm
  if (gradient) {
    projections = sweep.buffer("projections", result.layout, totals);
    const auto product = [&](Type type, const Lanes& lanes) {
      const Value value = x.load(type, lanes);
      return value * dy.load(type, lanes);
    };
    sweep.sum("projections", x.layout, totals, product, [&](Value total, const Lanes& lanes) {
      const Value norm = norms.load(total.type, lanes), projection = total / norm / norm, zero = like(norm, 0);
      projections.store(select_less(norm, like(norm, eps), zero, projection), lanes);
    });
  }
  sweep.map("l2norm", result.layout, [&](Type type, const Lanes& lanes) {
    Value value = x.load(type, lanes);
    if (gradient) {
      const Value along_x = value * projections.load(type, lanes);
      value = dy.load(type, lanes) - along_x;
    }
    result.update(value / at_least(norms.load(type, lanes), eps), lanes, operands.accumulate);
  });
}

}  // namespace

std::unique_ptr<const Problem> l2norm(Words words) {
  Signature signature(words, keys, passes);
  std::vector<int64_t> kept = with_given_axes(signature.input, signature.axes), usual;
  for (int64_t axis = 1; axis < std::ssize(kept); ++axis) usual.push_back(axis);
  std::vector<int64_t> axes = usual;
  if (const std::optional<Field> field = signature.fields.find("axes")) {
    axes = field->integers(0);
    std::ranges::sort(axes);
    if (axes.back() >= std::ssize(kept)) field->reject(fmt::format("is out of range: the last is {}", kept.size() - 1));
    if (std::ranges::adjacent_find(axes) != axes.end()) field->reject("names an axis twice");
  }
  for (const int64_t axis : axes) kept[axis] = 1;
  const Parameter eps(signature, "eps", 1e-12);

  const bool is_forward = signature.pass == 0;
  if (!is_forward) signature.add_tensor("dy", Role::input, signature.input);
  signature.add_tensor("x", Role::input, signature.input);
  signature.add_tensor(is_forward ? "y" : "dx", Role::output, signature.input);
  return std::make_unique<Companion>(
      signature, "l2norm", (axes == usual ? "" : fmt::format(" axes={}", fmt::join(axes, "x"))) + eps.spelling,
      is_forward ? 3 : 7, std::bind_front(write, with_all_axes(kept, 1), eps.value));
}

}  // namespace cj::companions
