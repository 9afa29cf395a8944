#include "templates/loops/expression.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "compiler/ir/math.h"

namespace cj::loops {
namespace {

using ir::Value;
using Apply = Expression::Apply;

template <class Item>
std::vector<Item> picked(const std::vector<Item>& items, const std::vector<size_t>& places) {
  std::vector<Item> some(places.size());
  std::ranges::transform(places, some.begin(), [&](size_t place) { return items[place]; });
  return some;
}

bool has_slope(const Apply& apply) { return apply.function.activation.kind == Activation::Kind::leaky_relu; }

std::string name_of(const Apply& apply) {
  if (apply.function.kind != Function::Kind::copy) return std::string(apply.function.name());
  return fmt::format("{}{}", apply.wraps ? "integer_to_" : "", loops::name_of(apply.element));
}

/// Integers travel as real numbers.
Value cast(Value x, const Apply& apply) {
  const Value zero = like(x, 0);
  if (apply.element == Element::boolean) return select_equal(x, zero, zero, like(x, 1));
  if (!apply.wraps) return fit_to(x, scalar_of(apply.element).value_or(ir::Scalar::i64));
  x = fit_to(x, ir::Scalar::i64);
  const auto [least, count] = apply.element == Element::u8   ? std::pair(0.0, 0x1p8)
                              : apply.element == Element::i8 ? std::pair(-0x1p7, 0x1p8)
                                                             : std::pair(-0x1p31, 0x1p32);
  return multiply_add(ir::floor((x + -least) * (1 / count)), -count, x);
}

template <class Kind>
std::optional<Kind> read_all_of(std::string_view text) {
  Kind number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

class Parser {
 public:
  explicit Parser(const Field& field) : field_(field) {}

  Expression parse() && {
    const std::vector<std::string_view> calls = split(field_.value, ';');
    if (calls.size() > Expression::most_calls)
      field_.reject(fmt::format("has more than the limit of {} calls", Expression::most_calls), Fault::unsupported);
    if (field_.value.find('(') == std::string_view::npos) {
      step_of(field_.value);
    } else {
      for (const std::string_view call : calls) add_call(call);
    }
    if (operands_.size() != result_.operands()) field_.reject("skips an operand; they count from x0");
    return std::move(result_);
  }

 private:
  size_t add(Expression::Step step) {
    result_.steps.push_back(std::move(step));
    return result_.steps.size() - 1;
  }

  size_t step_of(std::string_view word) {
    if (const std::optional<double> number = read_all_of<double>(word)) return add(*number);
    const size_t number = read_all_of<size_t>(word.substr(word.empty() ? 0 : 1)).value_or(SIZE_MAX);
    if (word.starts_with('t') && number < calls_.size()) return calls_[number];
    if (!word.starts_with('x') || number >= Expression::most_operands)
      field_.reject(fmt::format("has '{}', which is not a number, one of x0 to x{}, or an earlier result such as t0",
                                printable(word), Expression::most_operands - 1));
    if (!operands_.contains(number)) operands_[number] = add(Expression::Operand{number});
    return operands_[number];
  }

  Apply function_named(std::string_view name) const {
    std::vector<Apply> all;
    for (const Function& function : Function::all()) all.push_back({function});
    for (const Element element : {Element::boolean, Element::u8, Element::i8, Element::i32, Element::i64})
      all.push_back({.element = element});
    for (const Element element : {Element::u8, Element::i8, Element::i32})
      all.push_back({.element = element, .wraps = true});
    std::vector<std::string> names(all.size());
    std::ranges::transform(all, names.begin(), name_of);
    const auto found = std::ranges::find(names, name);
    if (found != names.end()) return all[found - names.begin()];
    field_.reject(fmt::format("has the unknown function '{}'; {}", printable(name),
                              suggestion(name, std::vector<std::string_view>(names.begin(), names.end()))));
  }

  void add_call(std::string_view call) {
    const size_t open = call.find('(');
    if (open == std::string_view::npos || !call.ends_with(')') || call.rfind('(') != open)
      field_.reject("is malformed: calls do not nest, but follow each other, as in sub(x0,x1);mul(t0,t0)");
    Apply apply = function_named(call.substr(0, open));
    const std::vector<std::string_view> words = split(call.substr(open + 1, call.size() - open - 2), ',');
    const size_t arity = apply.function.arity(), count = arity + (has_slope(apply) ? 1 : 0);
    if (words.size() != count)
      field_.reject(fmt::format("gives {} arguments to {}, which takes {}", words.size(), name_of(apply), count));
    for (const std::string_view word : std::span(words).first(arity)) apply.arguments.push_back(step_of(word));
    if (has_slope(apply))
      apply.function.activation.slope = Field{"f: leaky_relu's slope", words.back()}.finite_number(ir::Scalar::f32);
    const double* const second = std::get_if<double>(&result_.steps[apply.arguments.back()]);
    result_.needs_f64 |=
        needs_f64(apply.element) || apply.function.needs_f64(second ? std::optional(*second) : std::nullopt);
    calls_.push_back(add(std::move(apply)));
  }

  const Field& field_;
  Expression result_;
  std::map<size_t, size_t> operands_;  // their steps
  std::vector<size_t> calls_;
};

}  // namespace

Value fit_to(Value x, ir::Scalar scalar) {
  if (ir::is_real(scalar)) return x;
  constexpr double most_stored = 0x1p51 - 1;
  const auto [least, most] = scalar == ir::Scalar::u8    ? std::pair(0.0, 255.0)
                             : scalar == ir::Scalar::s8  ? std::pair(-128.0, 127.0)
                             : scalar == ir::Scalar::i32 ? std::pair(-0x1p31, 0x1p31 - 1)
                                                         : std::pair(-most_stored, most_stored);
  const Value zero = like(x, 0);
  x = at_most(at_least(select_equal(x, x, x, zero), least), most);
  const Value whole = ir::floor(ir::abs(x)), negative = zero - whole;
  return select_less(x, zero, negative, whole) + 0.0;
}

Expression Expression::parse(const Field& field) { return Parser(field).parse(); }

std::string Expression::spell() const {
  std::vector<std::string> names, calls;
  for (const Step& step : steps) {
    if (const auto* operand = std::get_if<Operand>(&step)) names.push_back(fmt::format("x{}", operand->number));
    if (const auto* number = std::get_if<double>(&step)) names.push_back(fmt::format("{}", *number));
    const auto* apply = std::get_if<Apply>(&step);
    if (!apply) continue;
    std::vector<std::string> arguments = picked(names, apply->arguments);
    if (has_slope(*apply)) arguments.push_back(fmt::format("{}", apply->function.activation.slope + 0.0));
    calls.push_back(fmt::format("{}({})", name_of(*apply), fmt::join(arguments, ",")));
    names.push_back(fmt::format("t{}", calls.size() - 1));
  }
  return calls.empty() ? names.back() : fmt::to_string(fmt::join(calls, ";"));
}

size_t Expression::operands() const {
  size_t count = 0;
  for (const Step& step : steps)
    count = std::max(count, holds_alternative<Operand>(step) ? get<Operand>(step).number + 1 : 0);
  return count;
}

bool Expression::fits(ir::Scalar scalar) const {
  const auto* const last = std::get_if<Apply>(&steps.back());
  return last && last->function.quantizes() &&
         scalar == (last->function.kind == Function::Kind::quantize_u8 ? ir::Scalar::u8 : ir::Scalar::s8);
}

int Expression::operations() const {
  int count = 0;
  for (const Step& step : steps) count += holds_alternative<Apply>(step) ? get<Apply>(step).function.operations() : 0;
  return count;
}

Value Expression::write(ir::Builder& builder, ir::Type type, const std::function<Value(size_t)>& load) const {
  std::vector<Value> values;
  for (const Step& step : steps) {
    if (const auto* operand = std::get_if<Operand>(&step)) values.push_back(load(operand->number));
    if (const auto* number = std::get_if<double>(&step))
      values.push_back(builder.constant(type, type.scalar == ir::Scalar::f32 ? static_cast<float>(*number) : *number));
    const auto* apply = std::get_if<Apply>(&step);
    if (!apply) continue;
    const std::vector<Value> arguments = picked(values, apply->arguments);
    const double* const second = std::get_if<double>(&steps[apply->arguments.back()]);
    values.push_back(apply->function.kind == Function::Kind::copy
                         ? cast(arguments[0], *apply)
                         : apply->function(arguments, second ? std::optional(*second) : std::nullopt));
  }
  return values.back();
}

}  // namespace cj::loops
