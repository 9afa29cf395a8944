// Handles to nodes, so that an operator's definition reads like arithmetic. These functions check and work out shapes,
// and simplify as they go: views cancel, and transposes move past elementwise functions and reductions.
#pragma once

#include "templates/graph/ir/graph.h"

namespace cj::graph {

struct Term {
  Graph* graph = nullptr;
  Id id = -1;

  bool operator==(const Term&) const = default;
  const Node& operator*() const { return (*graph)[id]; }
  const Node* operator->() const { return &**this; }
  Term input(size_t number) const { return {graph, (*this)->inputs[number]}; }
  Term add(Node node) const { return {graph, graph->add(std::move(node))}; }
  Term literal(Element element, Shape shape, const Numbers& numbers) const {
    return {graph, graph->literal(Array::of(element, std::move(shape), numbers))};
  }
  /// A number of its type, or of f32 for a half type.
  Term like(Number number) const;
};
using Terms = std::vector<Term>;

Shape broadcast_shape(const Shape& a, const Shape& b);

/// The operands are broadcast, and may differ in type.
Term map(const Function& function, Terms operands, Element element);
/// The result has the first operand's type.
inline Term map(Function::Kind kind, const Terms& operands) { return map({kind}, operands, operands[0]->element); }
Term activate(Term x, const Activation& activation);
Term cast(Term x, Element element);

inline Term operator+(Term a, Term b) { return map(Function::Kind::add, {a, b}); }
inline Term operator-(Term a, Term b) { return map(Function::Kind::subtract, {a, b}); }
inline Term operator*(Term a, Term b) { return map(Function::Kind::multiply, {a, b}); }
inline Term operator/(Term a, Term b) { return map(Function::Kind::divide, {a, b}); }
inline Term operator+(Term a, Number b) { return b == 0 ? a : a + a.like(b); }
inline Term operator*(Term a, Number b) { return b == 1 ? a : a * a.like(b); }
/// The scale and the zero point are broadcast.
inline Term dequantize(Term q, Term scale, Term zero) {
  return map({Function::Kind::dequantize}, {q, scale, zero}, Element::f32);
}
/// To the zero point's type.
inline Term quantize(Term x, Term scale, Term zero) {
  return map({zero->element == Element::u8 ? Function::Kind::quantize_u8 : Function::Kind::quantize_s8},
             {x, scale, zero}, zero->element);
}
inline Term less(Term a, Term b) { return map({Function::Kind::less}, {a, b}, Element::boolean); }
inline Term equal(Term a, Term b) { return map({Function::Kind::equal}, {a, b}, Element::boolean); }
inline Term where(Term test, Term a, Term b) { return map({Function::Kind::where}, {test, a, b}, a->element); }

/// It keeps the dimensions. A sum of a half type is an f32.
Term reduce(const Reduce& how, Term x, const Axes& axes);
/// `indices` has `taps` for each result, and so has `weights` unless it is empty.
Term resample(Term x, int axis, int64_t taps, const Numbers& indices, const Numbers& weights = {});

Term transpose(Term x, const Axes& order);
Term reshape(Term x, const Shape& shape);
/// With leading extents of 1.
Term with_rank(Term x, size_t rank);
Term expand(Term x, const Shape& shape);
/// The step may be negative.
Term slice(Term x, int axis, int64_t start, int64_t step, int64_t count);
Term concat(Terms parts, int axis);

}  // namespace cj::graph
