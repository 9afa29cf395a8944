#include "templates/problem/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>

namespace cj {

void Field::reject(std::string_view cause, Fault fault) const { fail(fault, "{}={} {}", key, printable(value), cause); }

int64_t Field::integer_in(std::string_view part, int64_t least) const {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(part.begin(), part.end(), number);
  if (error == std::errc::result_out_of_range) reject("overflows 64 bits");
  if (error != std::errc() || end != part.end())
    reject(fmt::format("is malformed: '{}' is not an integer", printable(part)));
  if (number < least) reject(fmt::format("is out of range: {} is less than {}", number, least));
  return number;
}

std::vector<int64_t> Field::integers(int64_t least) const {
  std::vector<int64_t> numbers;
  for (const std::string_view part : split(value, 'x')) numbers.push_back(integer_in(part, least));
  return numbers;
}

double Field::finite_number(ir::Scalar scalar) const {
  double number = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
  if (error != std::errc() || end != value.end() || !std::isfinite(number)) reject("is not a finite number");
  if (ir::arithmetic_of(scalar) == ir::Scalar::f32 && std::abs(number) > FLT_MAX) reject("is out of range for f32");
  return number + 0.0;  // so that zero has one spelling
}

bool Field::flag() const {
  if (value != "0" && value != "1") reject("must be 0 or 1");
  return value == "1";
}

size_t Field::choice(Words words) const {
  const auto found = std::ranges::find(words, value);
  if (found == words.end()) reject("is unknown; " + suggestion(value, words));
  return found - words.begin();
}

Fields::Fields(Words fields, Words known_keys) {
  for (const std::string_view text : fields) {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos || equals == 0) fail(Fault::invalid, "'{}' is not key=value", printable(text));
    const Field field{text.substr(0, equals), text.substr(equals + 1)};
    if (std::ranges::count(known_keys, field.key) == 0) {
      throw ForeignKey(field.key,
                       fmt::format("unknown key '{}'; {}", printable(field.key), suggestion(field.key, known_keys)));
    }
    if (find(field.key)) fail(Fault::invalid, "the key '{}' is repeated", field.key);
    if (field.value.empty()) fail(Fault::invalid, "the key '{}' has no value", field.key);
    fields_.push_back(field);
  }
}

std::optional<Field> Fields::find(std::string_view key) const {
  const auto found = std::ranges::find(fields_, key, &Field::key);
  return found == fields_.end() ? std::nullopt : std::optional(*found);
}

Field Fields::require(std::string_view key) const {
  const std::optional<Field> field = find(key);
  if (!field) fail(Fault::invalid, "the key '{}' is missing", key);
  return *field;
}

bool Fields::flag(std::string_view key) const {
  const std::optional<Field> field = find(key);
  return field && field->flag();
}

void Fields::forbid(std::string_view key, std::string_view cause) const {
  if (const std::optional<Field> field = find(key))
    throw ForeignKey(key, fmt::format("{}={} {}", key, printable(field->value), cause));
}

}  // namespace cj
