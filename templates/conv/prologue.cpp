#include "templates/conv/prologue.h"

namespace cj::conv {

Prologue Prologue::parse(Signature& signature) {
  const std::optional<Field> field = signature.fields.find("prologue");
  if (!field) return {};
  if (ir::is_8_bit(signature.scalar)) field->reject("does not apply to the 8-bit types");
  Prologue prologue{std::make_shared<const loops::Expression>(loops::Expression::parse(*field))};
  const size_t count = prologue.expression->operands();
  if (count == 0) field->reject("does not read x0, which is x");
  if (count > prologue_operands.size() + 1)
    field->reject(fmt::format("has operands past the limit, which is {}", prologue_operands.back()),
                  Fault::unsupported);
  if (prologue.expression->needs_f64 && signature.scalar != ir::Scalar::f64)
    field->reject("needs type=f64", Fault::unsupported);
  for (const std::string_view name : std::span(prologue_operands).first(count - 1))
    prologue.operands.push_back(signature.add_repeated(name));
  return prologue;
}

Value Prologue::apply(const std::vector<Value>& values) const {
  return expression->write(*values[0].builder, values[0].type, [&](size_t i) { return values.at(i); });
}

}  // namespace cj::conv
