#include "templates/graph/ir/term.h"

#include <algorithm>

namespace cj::graph {
namespace {

using Kind = Function::Kind;

Ids ids_of(const Terms& terms) {
  Ids ids(terms.size());
  std::ranges::transform(terms, ids.begin(), &Term::id);
  return ids;
}

/// A node that is worked out when the model runs takes its integers as real numbers, which cannot wrap or truncate.
void require_reals(const Function& function, const Terms& operands, Element element) {
  constexpr std::array exact{Kind::copy, Kind::min,   Kind::max,         Kind::equal,
                             Kind::less, Kind::where, Kind::quantize_u8, Kind::quantize_s8};
  if (!is_real(element) && std::ranges::count(exact, function.kind) == 0 &&
      !std::ranges::all_of(operands, [](Term operand) { return operand->as<Literal>() != nullptr; }))
    fail(Fault::unsupported, "arithmetic on {} is supported only among constants", name_of(element));
}

/// The two as one slice, if the second goes on from the first.
std::optional<Term> joined(Term first, Term second, int axis) {
  const Slice *const a = first->as<Slice>(), *const b = second->as<Slice>();
  if (!a || !b || first.input(0) != second.input(0) || a->steps != b->steps || a->steps[axis] == 0) return std::nullopt;
  Shape next = a->starts, shape = first->shape;
  next[axis] += shape[axis] * a->steps[axis];
  if (next != b->starts) return std::nullopt;
  shape[axis] += second->shape[axis];
  const bool is_whole = shape == first.input(0)->shape && std::ranges::count(a->steps, 1) == first->rank();
  return is_whole ? first.input(0) : first.add({*a, first->inputs, first->element, shape});
}

}  // namespace

Term Term::like(Number number) const {
  const Element element = (*this)->element;
  return literal(is_real(element) ? widened(element) : element, {}, {number});
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& other = a.size() >= b.size() ? b : a;
  for (size_t d = shape.size() - other.size(); const int64_t extent : other) {
    if (extent != shape[d] && extent != 1 && shape[d] != 1)
      fail(Fault::invalid, "the shapes {} and {} do not broadcast", spell(a), spell(b));
    shape[d] = extent == 1 ? shape[d] : extent;
    ++d;
  }
  return shape;
}

Term map(const Function& function, Terms operands, Element element) {
  require_reals(function, operands, element);
  Shape shape;
  for (const Term operand : operands) shape = broadcast_shape(shape, operand->shape);
  const bool is_folded = std::ranges::all_of(operands, [](Term operand) { return operand->as<Literal>() != nullptr; });
  for (Term& operand : operands)
    operand = with_rank(is_folded || scalar_of(operand->element) ? operand : cast(operand, Element::f64), shape.size());
  const auto first =
      std::ranges::find_if(operands, [&](Term operand) { return operand->shape == shape && !operand->is_constant(); });
  const Transpose* const turn = first == operands.end() ? nullptr : (*first)->as<Transpose>();
  if (!turn) return operands[0].add({Map{function}, ids_of(operands), element, shape});
  for (Term& operand : operands) operand = transpose(operand, inverse(turn->order));
  return transpose(map(function, operands, element), turn->order);
}

Term activate(Term x, const Activation& activation) { return map({Kind::activate, activation}, {x}, x->element); }

Term cast(Term x, Element element) { return x->element == element ? x : map({Kind::copy}, {x}, element); }

Term reduce(const Reduce& how, Term x, const Axes& axes) {
  if (const Transpose* const turn = x->as<Transpose>()) {
    Axes inner(axes.size());
    std::ranges::transform(axes, inner.begin(), [&](int d) { return turn->order[d]; });
    return transpose(reduce(how, x.input(0), inner), turn->order);
  }
  const bool is_sum = how.kind == Reduce::Kind::sum;
  require_reals({is_sum ? Kind::add : Kind::max}, {x}, x->element);
  Shape shape = x->shape;
  for (const int d : axes) shape[d] = 1;
  return x.add({how, {x.id}, is_sum && is_real(x->element) ? widened(x->element) : x->element, shape});
}

Term resample(Term x, int axis, int64_t taps, const Numbers& indices, const Numbers& weights) {
  Shape shape = x->shape;
  shape[axis] = std::ssize(indices) / taps;
  if (x->shape[axis] > INT32_MAX) fail(Fault::unsupported, "its axis has more than the limit of 2^31 elements");
  Ids inputs{x.id, x.literal(Element::u32, {shape[axis], taps}, indices).id};
  if (!weights.empty()) {
    require_reals({Kind::multiply}, {x}, x->element);
    inputs.push_back(x.literal(widened(x->element), {shape[axis], taps}, weights).id);
  }
  return x.add({Resample{axis}, inputs, x->element, shape});
}

Term transpose(Term x, const Axes& order) {
  if (std::ranges::is_sorted(order)) return x;
  const Transpose* const earlier = x->as<Transpose>();
  if (!earlier) return x.add({Transpose{order}, {x.id}, x->element, permuted(x->shape, order)});
  Axes both(order.size());
  std::ranges::transform(order, both.begin(), [&](int d) { return earlier->order[d]; });
  return transpose(x.input(0), both);
}

Term reshape(Term x, const Shape& shape) {
  if (count_of(shape) != x->count())
    fail(Fault::invalid, "a tensor of shape {} cannot take the shape {}", spell(x->shape), spell(shape));
  if (x->shape != shape && x->as<Reshape>()) x = x.input(0);
  return x->shape == shape ? x : x.add({Reshape{}, {x.id}, x->element, shape});
}

Term with_rank(Term x, size_t rank) {
  Shape shape = x->shape;
  shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  return reshape(x, shape);
}

Term expand(Term x, const Shape& shape) {
  const Shape both = broadcast_shape(x->shape, shape);
  x = with_rank(x, both.size());
  Slice repeat{Shape(both.size())};
  for (size_t d = 0; d < both.size(); ++d) repeat.steps.push_back(x->shape[d] == both[d] ? 1 : 0);
  return x->shape == both ? x : x.add({repeat, {x.id}, x->element, both});
}

Term slice(Term x, int axis, int64_t start, int64_t step, int64_t count) {
  if (count <= 1) step = 1;
  if (step == 1 && count == x->shape[axis]) return x;
  if (step < 0) {
    x.graph->reserve_literal(count);
    Numbers indices;
    for (int64_t i = 0; i < count; ++i) indices.push_back(start + i * step);
    return resample(x, axis, 1, indices);
  }
  Slice part{Shape(x->rank()), Shape(x->rank(), 1)};
  Shape shape = x->shape;
  std::tie(part.starts[axis], part.steps[axis], shape[axis]) = std::tuple(start, step, count);
  return x.add({part, {x.id}, x->element, shape});
}

Term concat(Terms parts, int axis) {
  const Term first = parts[0];
  Shape shape = first->shape;
  int64_t extent = 0;
  Terms kept;
  for (const Term part : parts) {
    if (part->rank() == first->rank()) shape[axis] = part->shape[axis];
    if (part->shape != shape || part->element != first->element)
      fail(Fault::invalid, "{} of {} and {} of {} cannot be joined along axis {}", spell(first->shape),
           name_of(first->element), spell(part->shape), name_of(part->element), axis);
    extent = checked_add(extent, shape[axis]);
    const std::optional<Term> both = kept.empty() ? std::nullopt : joined(kept.back(), part, axis);
    if (both) kept.back() = *both;
    if (!both && shape[axis] > 0) kept.push_back(part);
  }
  shape[axis] = extent;
  return kept.size() == 1 ? kept[0] : first.add({Concat{axis}, ids_of(kept), first->element, shape});
}

}  // namespace cj::graph
