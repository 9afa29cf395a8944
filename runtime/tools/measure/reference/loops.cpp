// `map`, `sum`, `max` and `resample`. The functions are those by which a model's constants are folded on the host.
#include <cmath>

#include "runtime/tools/measure/reference/reference.h"
#include "templates/loops/loop.h"

namespace cj::measure {
namespace {

using namespace loops;

Number as_integer(Number number, Element element, bool wraps) {
  if (element == Element::boolean) return number != 0 ? 1 : 0;
  if (!wraps) return std::trunc(std::clamp<Number>(nearest_in(element, number), 1 - 0x1p51, 0x1p51 - 1));
  const auto whole = static_cast<int64_t>(as_integer(number, Element::i64, false));
  if (element == Element::i8) return static_cast<std::int8_t>(whole);
  return element == Element::u8 ? static_cast<std::uint8_t>(whole) : static_cast<std::int32_t>(whole);
}

Number value_of(const Expression& expression, const std::function<Number(size_t)>& load, Numbers& values) {
  values.clear();
  for (const Expression::Step& step : expression.steps) {
    if (const auto* operand = std::get_if<Expression::Operand>(&step)) values.push_back(load(operand->number));
    if (const auto* number = std::get_if<double>(&step)) values.push_back(*number);
    const auto* apply = std::get_if<Expression::Apply>(&step);
    if (!apply) continue;
    const auto argument = [&](size_t i) { return values[apply->arguments[std::min(i, apply->arguments.size() - 1)]]; };
    values.push_back(apply->function.kind == Function::Kind::copy
                         ? as_integer(argument(0), apply->element, apply->wraps)
                         : apply->function(argument(0), argument(1), argument(2)));
  }
  return values.back();
}

/// For each point of `whole`, its place among the elements of an argument, which is broadcast to it.
std::vector<int64_t> places_in(const Argument& argument, const Shape& whole) {
  std::vector<int64_t> places;
  View::dense(argument.shape).broadcast(whole).for_each_offset([&](int64_t place) { places.push_back(place); });
  return places;
}

Array resample(const Loop& loop, const Argument& x, const Arrays& tensors) {
  const Shape& input = loop.operands.front().view.shape;
  const std::vector<int64_t> places = places_in(x, input);
  const int64_t inner = count_of({input.begin() + loop.axis + 1, input.end()}), length = loop.shape[loop.axis];
  const int64_t taps = loop.operands[1].view.shape[1];
  const Array &elements = tensors.at("x"), &positions = tensors.at("positions");
  Array y(count_of(loop.shape));
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    for (int64_t entry = i / inner % length * taps, tap = 0; tap < taps; ++tap, ++entry) {
      const int64_t position = std::min(static_cast<int64_t>(positions[entry]), input[loop.axis] - 1);
      const double element = elements[places[(i / inner / length * input[loop.axis] + position) * inner + i % inner]];
      y[i] += loop.is_table(2) ? tensors.at("weights")[entry] * element : element;
    }
  }
  return y;
}

}  // namespace

Array evaluate_prologue(const Problem& problem, const Expression& expression, const Arrays& tensors) {
  std::vector<std::vector<int64_t>> places;
  std::vector<const Array*> elements;
  for (const Argument& argument : problem.arguments()) {
    if (!argument.name.starts_with('x')) continue;
    places.push_back(places_in(argument, problem.arguments().front().shape));
    elements.push_back(&tensors.at(argument.name));
  }
  Array mapped(elements[0]->size());
  Numbers values;
  for (size_t i = 0; i < mapped.size(); ++i) {
    const auto load = [&](size_t operand) { return (*elements[operand])[places[operand][i]]; };
    mapped[i] = static_cast<double>(value_of(expression, load, values));
  }
  return mapped;
}

Outputs evaluate_loop(const Problem& problem, const Arrays& tensors) {
  const std::vector<std::string_view> words = split_words(problem.canonical());
  const auto kind = static_cast<Loop::Kind>(Field{"", words.front()}.choice(Loop::names));
  const Loop loop = Loop::parse(kind, Words(words).subspan(1));
  const std::vector<Argument>& arguments = problem.arguments();
  if (kind == Loop::Kind::resample) return {{"y", {resample(loop, arguments.front(), tensors)}}};

  std::vector<std::vector<int64_t>> places;
  std::vector<const Array*> elements;
  for (const Argument& argument : std::span(arguments).first(loop.operands.size())) {
    places.push_back(places_in(argument, loop.shape));
    elements.push_back(&tensors.at(argument.name));
  }
  Numbers totals(elements.back()->size(), kind == Loop::Kind::max ? -INFINITY : 0), values;
  Number squares = 0;
  for (size_t point = 0; point < places.back().size(); ++point) {
    const Number term = value_of(loop.expression, [&](size_t i) { return (*elements[i])[places[i][point]]; }, values);
    Number& total = totals[places.back()[point]];
    total = kind == Loop::Kind::max ? Function{Function::Kind::max}(total, term, 0) : total + term;
    squares += std::isfinite(term) ? term * term : 0;
  }

  const ir::Scalar scalar = loop.operands.back().scalar;
  const Element integer = scalar == ir::Scalar::u8    ? Element::u8
                          : scalar == ir::Scalar::s8  ? Element::i8
                          : scalar == ir::Scalar::i32 ? Element::i32
                                                      : Element::i64;
  Expected y{.typical_norm =
                 kind == Loop::Kind::sum ? static_cast<double>(std::abs(loop.scale) * std::sqrt(squares)) : 0};
  for (const Number total : totals) {
    const Number exact = total * loop.scale;
    const double result = static_cast<double>(ir::is_real(scalar) ? exact : as_integer(exact, integer, false));
    y.values.push_back(std::isfinite(rounded_to(scalar, result)) ? result : rounded_to(scalar, result));
  }
  return {{"y", y}};
}

}  // namespace cj::measure
