#include "templates/graph/operators/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace cj::graph {
namespace {

int64_t whole(Number number, std::string_view name) {
  if (number != std::trunc(number) || number < -0x1p63L || number >= 0x1p63L)
    fail(Fault::invalid, "'{}' has {}, which is not an integer", name, static_cast<double>(number));
  return static_cast<int64_t>(number);
}

}  // namespace

Term Call::operator[](size_t input) const {
  if (!has(input)) fail(Fault::invalid, "it lacks input {}", input);
  return inputs_[input].value_or(Term{});
}

Terms Call::all() const {
  Terms terms;
  for (size_t i = 0; i < std::max<size_t>(size(), 1); ++i) terms.push_back((*this)[i]);
  return terms;
}

Term Call::real(size_t input, int least_rank) const {
  const Term term = (*this)[input];
  if (!is_real(term->element))
    fail(Fault::unsupported, "'{}' is of {}, and only real types are supported there", printable(node_.inputs[input]),
         name_of(term->element));
  if (term->rank() < least_rank)
    fail(Fault::invalid, "'{}' has the shape {}, and needs at least {} dimensions", printable(node_.inputs[input]),
         spell(term->shape), least_rank);
  return term;
}

Numbers Call::numbers(size_t input) const {
  const Literal* const literal = (*this)[input]->as<Literal>();
  if (!literal)
    fail(Fault::unsupported, "'{}' must follow from the constants and the shapes of the inputs",
         printable(node_.inputs[input]));
  graph.reserve_literal(literal->array.count());
  return literal->array.numbers();
}

const Model::Attribute* Call::find(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? nullptr : &found->second;
}

Number Call::number(std::string_view name, std::optional<Number> fallback) const {
  const Model::Attribute* const attribute = find(name);
  if (!attribute && fallback) return *fallback;
  if (!attribute || attribute->array.count() != 1) fail(Fault::invalid, "it needs one number for '{}'", name);
  return attribute->array[0];
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return whole(number(name, fallback), name);
}

size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> words) const {
  const Model::Attribute* const attribute = find(name);
  if (!attribute) return 0;
  const auto* const found = std::ranges::find(words, attribute->text);
  if (found == words.end())
    fail(Fault::unsupported, "'{}' is '{}', and not one of {}", name, printable(attribute->text),
         fmt::join(words.begin(), words.end(), ", "));
  return found - words.begin();
}

std::optional<Numbers> Call::numbers(std::string_view name, size_t input) const {
  if (has(input)) return numbers(input);
  const Model::Attribute* const attribute = find(name);
  if (attribute && !attribute->text.empty()) fail(Fault::invalid, "it needs numbers for '{}'", name);
  if (!attribute) return std::nullopt;
  graph.reserve_literal(attribute->array.count());
  return attribute->array.numbers();
}

std::optional<Shape> Call::integers(std::string_view name, size_t input) const {
  const std::optional<Numbers> given = numbers(name, input);
  if (!given) return std::nullopt;
  Shape all(given->size());
  std::ranges::transform(*given, all.begin(), [&](Number number) { return whole(number, name); });
  return all;
}

Shape Call::required_integers(std::string_view name, size_t input) const {
  std::optional<Shape> given = integers(name, input);
  if (!given) fail(Fault::invalid, "it lacks '{}'", name);
  return std::move(*given);
}

Shape Call::for_each_axis(std::string_view name, size_t count, int64_t least, std::optional<int64_t> fallback) const {
  if (!find(name) && fallback) return Shape(count, *fallback);  // NOLINT(modernize-return-braced-init-list): not a list
  Shape given = required_integers(name);
  if (given.size() != count || std::ranges::any_of(given, [&](int64_t one) { return one < least || one > INT32_MAX; }))
    fail(Fault::invalid, "'{}' is {}, but needs {} numbers from {} to 2^31", name, spell(given), count, least);
  return given;
}

Definition definition_named(std::string_view name) {
  for (const auto table : {elementwise_operators, layer_operators, quantized_operators, reduction_operators,
                           resize_operators, shape_operators}) {
    if (const auto found = std::ranges::find(table(), name, &Operator::name); found != table().end())
      return found->define;
  }
  return nullptr;
}

int axis_of(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(Fault::invalid, "there is no axis {} among {} dimensions", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes axes_of(const Shape& axes, int rank) {
  Axes all(axes.size());
  std::ranges::transform(axes, all.begin(), [&](int64_t axis) { return axis_of(axis, rank); });
  if (std::set(all.begin(), all.end()).size() < all.size()) fail(Fault::invalid, "it names an axis twice");
  return all;
}

Term along(Term vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = vector->count();
  return reshape(vector, shape);
}

}  // namespace cj::graph
