#include "runtime/cli/problem_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace cj::cli {
namespace {

/// A name ends at the last colon before the first key, since a value may hold a colon too.
std::pair<std::string_view, std::string_view> split_name(std::string_view line) {
  const size_t colon = line.substr(0, line.find('=')).rfind(':');
  if (colon == std::string_view::npos) return {"", line};
  return {line.substr(0, colon), line.substr(colon + 1)};
}

}  // namespace

std::string with_keys(std::string_view problem, std::string_view keys) {
  std::vector<std::string_view> words = split_words(problem);
  const std::vector<std::string_view> added = split_words(keys);
  const auto key_of = [](std::string_view word) { return word.substr(0, word.find('=') + 1); };
  std::erase_if(words, [&](std::string_view word) {
    return !key_of(word).empty() && std::ranges::count(added, key_of(word), key_of) > 0;
  });
  words.insert(words.end(), added.begin(), added.end());
  return fmt::to_string(fmt::join(words, " "));
}

std::vector<ListedProblem> parse_problem_lines(std::string_view text, std::string_view source, std::string_view keys) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  if (text.find('\0') != std::string_view::npos) fail(Fault::invalid, "{}: it is not UTF-8 text", source);
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';

  std::vector<ListedProblem> list;
  for (int number = 0; std::string_view line : split(text, line_end)) {
    ++number;
    line = line.substr(0, line.find('#'));
    if (split_words(line).empty()) continue;
    const auto [name, spelling] = split_name(line);
    try {
      list.push_back(
          {fmt::to_string(fmt::join(split_words(name), " ")), parse_problem(with_keys(spelling, keys)), 1, number});
    } catch (const Error& error) {
      fail(error.fault(), "{}:{}{}{}: {}", source, number, keys.empty() ? "" : ", with ", printable(keys),
           error.what());
    }
  }
  if (list.empty()) fail(Fault::invalid, "{}: it lists no problem", source);
  return list;
}

std::vector<ListedProblem> parse_problem_list(std::string_view text, std::string_view source, std::string_view keys) {
  std::vector<ListedProblem> list;
  std::map<std::string, size_t> places;
  for (const ListedProblem& line : parse_problem_lines(text, source, keys)) {
    const auto [place, is_new] = places.try_emplace(line.problem->canonical(), list.size());
    is_new ? list.push_back(line) : void(++list[place->second].count);
  }
  return list;
}

}  // namespace cj::cli
