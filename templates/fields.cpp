#include "templates/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <numeric>

namespace cj {
namespace {

/// Counts insertions, deletions and replacements. Case is free.
size_t edit_distance(std::string_view typed, std::string_view word) {
  std::vector<size_t> row(word.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : typed) {
    const int lower = 'A' <= letter && letter <= 'Z' ? letter - 'A' + 'a' : letter;
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (lower == word[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(std::min(end + 1, text.size()))) {
    end = text.find(separator);
    parts.push_back(text.substr(0, end));
  }
  return parts;
}

std::vector<std::string_view> split_words(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  std::vector<std::string_view> words;
  for (size_t begin = text.find_first_not_of(space); begin != std::string_view::npos;) {
    const size_t end = text.find_first_of(space, begin);
    words.push_back(text.substr(begin, end - begin));
    begin = text.find_first_not_of(space, end);
  }
  return words;
}

std::string printable(std::string_view text) {
  constexpr size_t longest = 120;
  std::string shown;
  for (const char byte : text.substr(0, longest)) {
    const auto code = static_cast<unsigned char>(byte);
    shown += code < ' ' || code > '~' ? fmt::format("\\x{:02x}", code) : std::string(1, byte);
  }
  return text.size() > longest ? shown + "..." : shown;
}

std::string suggestion(std::string_view unknown, Words known) {
  if (known.empty()) return "none is expected";
  const auto distance = [&](std::string_view word) {
    const size_t edits = edit_distance(unknown, word);
    const bool extends = word.size() > 2 && unknown.starts_with(word);  // as `padding` does `pad`
    return extends ? std::min<size_t>(edits, 2) : edits;
  };
  const std::string_view nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= 2 && distance(nearest) < nearest.size()) return fmt::format("did you mean '{}'?", nearest);
  return fmt::format("expected one of {}", fmt::join(known, ", "));
}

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
      fail(Fault::invalid, "unknown key '{}'; {}", printable(field.key), suggestion(field.key, known_keys));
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
  if (const std::optional<Field> field = find(key)) field->reject(cause);
}

}  // namespace cj
