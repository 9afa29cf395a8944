#include "templates/loops/loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace cj::loops {
namespace {

using ir::Scalar;
using Kind = Loop::Kind;

Scalar parse_type(const std::optional<Field>& field, Scalar fallback) {
  constexpr std::array types{Scalar::f32, Scalar::f64, Scalar::f16, Scalar::bf16,
                             Scalar::u8,  Scalar::s8,  Scalar::i32, Scalar::i64};
  std::array<std::string_view, types.size()> names;
  std::ranges::transform(types, names.begin(), ir::name_of);
  return field ? types.at(field->choice(names)) : fallback;
}

Shape parse_shape(const Field& field) {
  Shape shape = field.integers(0);
  count_of(shape);
  return shape;
}

/// Each dimension of the result must step over all the faster ones.
View parse_view(const std::optional<Field>& field, const Shape& shape, bool is_result) try {
  if (!field) return View::dense(shape);
  View view{shape, field->integers(0)};
  if (view.strides.size() != shape.size()) field->reject(fmt::format("needs {} numbers", shape.size()));
  view = view.broadcast(shape);
  int64_t span = 1;
  for (const int d : view.order() | std::views::reverse) {
    if (is_result && shape[d] > 1 && view.strides[d] < span && count_of(shape) > 0)
      field->reject("makes elements of the result overlap");
    span = checked_add(span, checked_multiply(std::max<int64_t>(shape[d] - 1, 0), view.strides[d]));
  }
  checked_multiply(span, 2 * sizeof(double));
  return view;
} catch (const Overflow&) {
  fail(Fault::invalid, "the size of a tensor of shape {} overflows 64 bits with its strides", spell(shape));
}

/// The operands get only their shapes.
void parse_resampling(Loop& loop, const Fields& fields) {
  const Shape input = loop.shape;
  const Field axis = fields.require("axis"), output = fields.require("output");
  if (axis.integer(0) >= std::ssize(input)) axis.reject(fmt::format("is not one of the {} of the input", input.size()));
  loop.axis = static_cast<int>(axis.integer(0));
  if (input[loop.axis] == 0 || input[loop.axis] > INT32_MAX) axis.reject("must have from 1 to 2^31 - 1 elements");
  loop.shape[loop.axis] = output.integer(0);
  count_of(loop.shape);
  const std::optional<Field> taps = fields.find("taps");
  const Shape table{output.integer(0), taps ? taps->integer(1) : 1};
  count_of(table);
  loop.operands = {{{}, {input}}, {Scalar::u32, View::dense(table)}, {{}, {loop.shape}}};
  if (taps) loop.operands.insert(loop.operands.end() - 1, {{}, View::dense(table)});
}

void parse_terms(Loop& loop, const Fields& fields) {
  loop.expression.needs_f64 |= fields.choice<int>("arithmetic", std::to_array<std::string_view>({"auto", "f64"})) == 1;
  loop.operands.assign(loop.expression.operands() + 1, {{}, {loop.shape}});
  if (!loop.reduces()) return;
  const Field output = fields.require("output");
  const Shape& kept = loop.operands.back().view.shape = parse_shape(output);
  if (!std::ranges::equal(kept, loop.shape, [](int64_t own, int64_t all) { return own == 1 || own == all; }))
    output.reject(fmt::format("needs {} extents, each 1 or as in {}", loop.shape.size(), spell(loop.shape)));
  if (const std::optional<Field> scale = fields.find("scale")) loop.scale = scale->finite_number(Scalar::f32);
}

}  // namespace

Scalar Loop::arithmetic() const {
  const auto is_wide = [](const Operand& operand) {
    return ir::bytes_of(operand.scalar) == 8 || operand.scalar == Scalar::i32;
  };
  return expression.needs_f64 || std::ranges::any_of(operands, is_wide) ? Scalar::f64 : Scalar::f32;
}

std::string Loop::name_of(size_t operand) const {
  if (operand + 1 == operands.size()) return "y";
  return kind == Kind::resample ? std::array{"x", "positions", "weights"}.at(operand) : fmt::format("x{}", operand);
}

Loop Loop::parse(Kind kind, Words words) {
  Loop loop{kind};
  std::vector<std::string> keys{"input", "type", "y.strides"};
  if (kind == Kind::resample) {
    keys.insert(keys.end(), {"axis", "output", "taps", "x.strides"});
  } else {
    // The expression decides which other keys there are.
    const auto given = std::ranges::find_if(words, [](std::string_view word) { return word.starts_with("f="); });
    if (given != words.end()) loop.expression = Expression::parse({"f", given->substr(2)});
    keys.insert(keys.end(), {"f", "arithmetic", "y.type"});
    for (size_t i = 0; i < loop.expression.operands(); ++i)
      keys.insert(keys.end(), {fmt::format("x{}.type", i), fmt::format("x{}.strides", i)});
    if (loop.reduces()) keys.emplace_back("output");
    if (kind == Kind::sum) keys.emplace_back("scale");
  }
  const Fields fields(words, std::vector<std::string_view>(keys.begin(), keys.end()));
  loop.shape = parse_shape(fields.require("input"));
  kind == Kind::resample ? parse_resampling(loop, fields) : parse_terms(loop, fields);

  const Scalar common = parse_type(fields.find("type"), Scalar::f32);
  if (!ir::is_real(common)) fields.forbid("taps", "applies only to real numbers");
  for (size_t i = 0; i < loop.operands.size(); ++i) {
    auto& [scalar, view] = loop.operands[i];
    const std::string name = loop.name_of(i);
    if (name == "weights") scalar = ir::arithmetic_of(common);
    if (loop.is_table(i)) continue;
    scalar = parse_type(fields.find(name + ".type"), common);
    view = parse_view(fields.find(name + ".strides"), view.shape, name == "y");
  }
  return loop;
}

std::string Loop::spell() const {
  const Operand &first = operands.front(), &result = operands.back();
  std::string text = fmt::format("{} input={}", names.at(static_cast<int>(kind)),
                                 loops::spell(kind == Kind::resample ? first.view.shape : shape));
  if (kind == Kind::resample) text += fmt::format(" axis={} output={}", axis, shape[axis]);
  if (is_table(2)) text += fmt::format(" taps={}", operands[1].view.shape[1]);
  if (reduces()) text += " output=" + loops::spell(result.view.shape);
  if (const std::string terms = expression.spell(); terms != "x0") text += " f=" + terms;
  if (scale != 1) text += fmt::format(" scale={}", scale);
  if (first.scalar != Scalar::f32) text += fmt::format(" type={}", ir::name_of(first.scalar));
  if (arithmetic() != Loop{.operands = operands}.arithmetic()) text += " arithmetic=f64";
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [scalar, view] = operands[i];
    if (is_table(i)) continue;
    if (scalar != first.scalar) text += fmt::format(" {}.type={}", name_of(i), ir::name_of(scalar));
    const Shape& whole = kind == Kind::resample || &operands[i] == &result ? view.shape : shape;
    if (const Shape strides = view.broadcast(whole).strides; strides != View::dense(whole).strides)
      text += fmt::format(" {}.strides={}", name_of(i), loops::spell(strides));
  }
  return text;
}

}  // namespace cj::loops
