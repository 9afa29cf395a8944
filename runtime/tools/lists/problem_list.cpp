#include "runtime/tools/lists/problem_list.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <numeric>

#include "runtime/host/files.h"
#include "templates/operators.h"

namespace cj {
namespace {

/// A name ends at the last colon before the first key, since a value may hold a colon too.
std::pair<std::string_view, std::string_view> split_name(std::string_view line) {
  const size_t colon = line.substr(0, line.find('=')).rfind(':');
  if (colon == std::string_view::npos) return {"", line};
  return {line.substr(0, colon), line.substr(colon + 1)};
}

/// Not where they may be a decimal comma, or set thousands apart.
bool has_commas_for_x(std::string_view key, std::string_view value) {
  constexpr auto per_axis = std::to_array<std::string_view>(
      {"input", "kernel", "stride", "dilation", "pad", "output", "output_pad", "slopes", "axes", "mask"});
  const auto is_odd = [](std::string_view entry) {
    return entry.empty() || (entry.size() > 1 && entry[0] == '0' && entry[1] != ':');
  };
  return (std::ranges::count(per_axis, key) > 0 || key.ends_with(".strides")) &&
         value.find('x') == std::string_view::npos && std::ranges::none_of(split(value, ','), is_odd);
}

std::vector<std::string> strict_words(std::string_view typed) {
  const std::string text = in_lower_case(typed);
  std::vector<std::string> words;
  for (const std::string_view word : split_words(text)) {
    const bool is_value = word.find('=') == std::string_view::npos;
    const bool continues =
        !words.empty() && (word.starts_with('=') || word.starts_with(',') ||
                           (is_value && words.back().ends_with('=')) || (is_value && words.back().ends_with(',')));
    (continues ? words.back() : words.emplace_back()) += word;
  }
  for (std::string& word : words) {
    const std::string_view key = std::string_view(word).substr(0, word.find('='));
    if (has_commas_for_x(key, std::string_view(word).substr(std::min(key.size() + 1, word.size()))))
      std::ranges::replace(word, ',', 'x');
  }
  return words;
}

}  // namespace

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = 'A' <= letter && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

std::string without_controls(std::string_view text) {
  std::string plain(text);
  std::ranges::replace_if(plain, [](unsigned char code) { return code < ' ' || code == 0x7f; }, '?');
  return plain;
}

void require_text(std::string_view text, std::string_view source) {
  if (const size_t null = text.find('\0'); null != std::string_view::npos)
    fail(Fault::invalid, "{}:{}: it is not UTF-8 text", source, lines_of(text.substr(0, null)).size());
}

std::string with_keys(std::string_view problem, std::string_view keys) {
  std::vector<std::string> words = strict_words(problem);
  const std::vector<std::string> added = strict_words(keys);
  const auto key_of = [](std::string_view word) { return word.substr(0, word.find('=') + 1); };
  std::erase_if(words, [&](std::string_view word) {
    return !key_of(word).empty() && std::ranges::count(added, key_of(word), key_of) > 0;
  });
  words.insert(words.end(), added.begin(), added.end());
  return fmt::to_string(fmt::join(words, " "));
}

SharedKeys::SharedKeys(std::string_view keys) : text_(keys) {
  for (std::string& word : strict_words(keys)) keys_.push_back({std::move(word)});
}

std::shared_ptr<const Problem> SharedKeys::parse(std::string_view spelling, std::string_view source, int number) {
  const auto located = [&](const Error& error) -> std::string {
    if (source.empty()) return error.what();
    return fmt::format("{}:{}{}{}: {}", source, number, text_.empty() ? "" : ", with ", printable(text_), error.what());
  };
  std::vector<Key*> offered(keys_.size());
  std::iota(offered.begin(), offered.end(), keys_.data());
  while (true) {
    std::string words;
    for (const Key* key : offered) words += key->word + ' ';
    try {
      std::shared_ptr<const Problem> problem = parse_problem(with_keys(spelling, words));
      for (Key* key : offered) key->is_taken = true;
      return problem;
    } catch (const ForeignKey& error) {
      const auto refused =
          std::ranges::find(offered, error.key(), [](const Key* key) { return split(key->word, '=').front(); });
      if (refused == offered.end()) throw Error(error.fault(), located(error));
      if ((*refused)->refusal.empty()) (*refused)->refusal = located(error);
      offered.erase(refused);
    } catch (const Error& error) {
      throw Error(error.fault(), located(error));
    }
  }
}

void SharedKeys::require_all_taken() const {
  for (const Key& key : keys_) {
    if (!key.is_taken && !key.refusal.empty()) throw Error(Fault::invalid, key.refusal);
  }
}

std::vector<ListedProblem> parse_problem_lines(std::string_view text, std::string_view source, std::string_view keys) {
  require_text(text, source);
  const auto tidy = [](std::string_view words) { return fmt::to_string(fmt::join(split_words(words), " ")); };
  std::vector<ListedProblem> list;
  SharedKeys shared(keys);
  for (int number = 0; const std::string_view whole : lines_of(text)) {
    ++number;
    const std::string_view line = whole.substr(0, whole.find('#'));
    if (split_words(line).empty()) continue;
    const auto [name, spelling] = split_name(line);
    const std::string comment = tidy(whole.substr(std::min(line.size() + 1, whole.size())));
    list.push_back({tidy(name), shared.parse(spelling, source, number), 1, number, {comment}});
  }
  if (list.empty()) fail(Fault::invalid, "{}: it lists no problem", source);
  shared.require_all_taken();
  return list;
}

std::vector<ListedProblem> parse_problem_list(std::string_view text, std::string_view source, std::string_view keys) {
  std::vector<ListedProblem> list;
  std::map<std::string, size_t> places;
  for (const ListedProblem& line : parse_problem_lines(text, source, keys)) {
    const auto [place, is_new] = places.try_emplace(line.problem->canonical(), list.size());
    is_new ? list.push_back(line) : void(++list[place->second].count);
    list[place->second].comments.insert(*line.comments.begin());
  }
  return list;
}

std::vector<ListedProblem> list_or_problem(const std::string& subject, std::string_view keys) {
  std::error_code ignored;
  if (std::filesystem::exists(subject, ignored) || subject.find('=') == std::string::npos)
    return parse_problem_list(read_file(subject), subject, keys);
  return {{"", parse_problem(with_keys(subject, keys)), 1, 1}};
}

}  // namespace cj
