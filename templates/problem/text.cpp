#include "templates/problem/text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "compiler/support/integers.h"
#include "templates/problem/limits.h"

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

void require_short(std::string_view text, std::string_view what) {
  if (text.size() > limits::text_bytes)
    fail(Fault::unsupported, "{} has {} bytes, and the limit is {}", what, text.size(), limits::text_bytes);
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
    const size_t edits = edit_distance(unknown.substr(0, word.size() + 3), word);  // any more is too far
    const bool extends = word.size() > 2 && unknown.starts_with(word);             // as `padding` does `pad`
    return extends ? std::min<size_t>(edits, 2) : edits;
  };
  const std::string_view nearest = *std::ranges::min_element(known, {}, distance);
  if (distance(nearest) <= 2 && distance(nearest) < nearest.size()) return fmt::format("did you mean '{}'?", nearest);
  return fmt::format("expected one of {}", fmt::join(known, ", "));
}

}  // namespace cj
